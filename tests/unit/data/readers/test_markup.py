"""TMX, XLIFF, and the SGML and XML of WMT and IWSLT."""

import html

import pytest

from hf_mlo.errors import UsageError
from tests.helpers.corpus_files import CorpusResult, make_tmx, read_entries, read_pairs, write_file


@pytest.fixture
def write_memory(tmp_path):
    return lambda *units, doctype="": write_file(tmp_path / "c.tmx", make_tmx(units, doctype))


def test_tmx_drops_formatting_and_reports_missing_language(write_memory):
    marked = '<bpt i="1">&lt;b></bpt>ein<ept i="1">&lt;/b></ept> <hi>Hund</hi><!-- note -->!'
    result = CorpusResult(write_memory([("de", "allein")], [("de", marked), ("en", "a dog!")]))
    assert (result.pairs, result.dropped) == ([("ein Hund!", "a dog!")], [(2, "no translation")])


def test_tmx_distinguishes_regions(write_memory):
    path = write_memory([("en-GB", "colour"), ("en-US", "color"), ("de-DE", "Januar"), ("de-AT", "Jänner")])
    assert read_pairs(path, "en_US", "en_GB") == [("color", "colour")]
    assert read_pairs(path, "en", "de_AT") == [("color", "Jänner")]
    with pytest.raises(UsageError, match=r"de-at and de-de.*--target_lang"):
        read_pairs(path, "en", "de")
    with pytest.raises(UsageError, match="Its languages are: de-at, de-de, en-gb, en-us"):
        read_pairs(path, "en", "fr")


def test_tmx_line_numbers_beyond_16_bits(tmp_path):
    text = make_tmx([[("de", "a"), ("en", "A")], [("de", "b")]]).replace("</tu>\n", "</tu>" + "\n" * 70_000, 1)
    assert CorpusResult(write_file(tmp_path / "c.tmx", text)).dropped == [(70_002, "no translation")]


@pytest.mark.parametrize(
    "doctype",
    [
        '<!DOCTYPE tmx [<!ENTITY e SYSTEM "{directory}/text.txt">]>',
        '<!DOCTYPE tmx [<!ENTITY % p SYSTEM "{directory}/entities.dtd"> %p;]>',
        '<!DOCTYPE tmx SYSTEM "{directory}/entities.dtd">',
    ],
)
def test_xml_external_entities_are_rejected(tmp_path, write_memory, doctype):
    write_file(tmp_path / "text.txt", "outside")
    write_file(tmp_path / "entities.dtd", '<!ENTITY e "outside">')
    with pytest.raises(UsageError, match="never followed"):
        read_pairs(write_memory([("de", "a &e;"), ("en", "A")], doctype=doctype.format(directory=tmp_path.as_uri())))


def test_xml_internal_entities_are_expanded(write_memory):
    assert read_pairs(write_memory([("de", "&e;"), ("en", "A")], doctype='<!DOCTYPE tmx [<!ENTITY e "a">]>')) == [
        ("a", "A")
    ]


def test_xml_uses_declared_encoding(tmp_path):
    text = make_tmx([[("de", "grün"), ("en", "green")]]).replace('"1.0"', '"1.0" encoding="ISO-8859-1"')
    for saved_as in ("latin-1", "utf-8"):
        assert read_pairs(write_file(tmp_path / "c.tmx", text, saved_as)) == [("grün", "green")]


def test_malformed_or_unknown_xml_is_rejected(tmp_path):
    with pytest.raises(UsageError, match=r"not well-formed.*line 3"):
        read_pairs(write_file(tmp_path / "c.tmx", make_tmx([[("de", "a"), ("en", "A")]]).removesuffix("</tmx>")))
    with pytest.raises(UsageError, match="<resources>"):
        read_pairs(write_file(tmp_path / "c.xml", "<resources/>"))


def test_xliff_1_drops_unfinished_translations(tmp_path):
    text = """<xliff version="1.2"><file source-language="de" target-language="en-US"><body><group>
<trans-unit><source>Ein <g id="1">Hund</g>
    <x id="2" equiv-text="{n}"/></source><target>A <g id="1">dog</g> <x id="2" equiv-text="{n}"/></target></trans-unit>
<trans-unit><source>neu</source><target state="needs-translation">neu</target></trans-unit>
<trans-unit><source>offen</source><alt-trans><target>a guess</target></alt-trans></trans-unit>
</group></body></file><file source-language="de" target-language="fr"><body>
<trans-unit><source>Hund</source><target>chien</target></trans-unit></body></file></xliff>"""
    result = CorpusResult(write_file(tmp_path / "c.xlf", text))
    assert result.pairs == [("Ein Hund {n}", "A dog {n}")]
    assert result.dropped == [
        (4, "translation marked as unfinished"),
        (5, "no translation"),
        (7, "in other languages"),
    ]


def test_xliff_2_yields_pair_per_segment(tmp_path):
    text = """<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en" trgLang="de"><file><unit>
<segment><source>A <pc id="1">dog</pc>.</source><target>Ein <pc id="1">Hund</pc>.</target></segment>
<ignorable><source> </source></ignorable>
<segment><source>Go.</source><target>Geh.</target></segment></unit></file></xliff>"""
    assert read_pairs(write_file(tmp_path / "c.xliff", text)) == [("Ein Hund.", "A dog."), ("Geh.", "Go.")]


def format_document(name, *texts, author="ref"):
    segments = "".join(f'<seg id="{number}">{text}</seg>\n' for number, text in enumerate(texts, start=1))
    return f'<doc sysid="{author}" docid="{name}">\n{segments}</doc>\n'


@pytest.fixture
def write_sets(tmp_path):
    def write_sides(source, target):
        write_file(tmp_path / "t-src.de.sgm", f"<srcset>\n{source}</srcset>")
        write_file(tmp_path / "t-ref.en.sgm", f"<refset>\n{target}</refset>")
        return tmp_path / "t"

    return write_sides


def test_sgml_keeps_unescaped_ampersands_and_brackets(write_sets):
    corpus = write_sets(
        format_document("a", "R&D <3 &amp; x?a=1&copy=2 &#228;"), format_document("a", "<![CDATA[a &amp; b]]>")
    )
    assert read_pairs(corpus) == [("R&D <3 & x?a=1&copy=2 ä", "a &amp; b")]


def test_sgml_pairs_documents_by_id_and_reports_unmatched(write_sets):
    source = format_document("a", "eins") + format_document("b", "zwei") + format_document("c", "drei")
    result = CorpusResult(
        write_sets(source, format_document("b", "two") + format_document("z", "zed") + format_document("a", "one"))
    )
    assert result.pairs == [("eins", "one"), ("zwei", "two")]
    assert [line for line, _ in result.dropped] == [9, 6]


def test_sgml_reads_several_translators(write_sets):
    references = format_document("a", "one", author="A") + format_document("a", "a", author="B")
    assert read_entries(write_sets(format_document("a", "eins"), references)) == [("eins", "one", "a")]


def test_sgml_rejects_missing_or_unclosed_segment(write_sets):
    with pytest.raises(UsageError, match="document 'a' has 3 source segments and 2 translated"):
        read_pairs(write_sets(format_document("a", "eins", "zwei", "drei"), format_document("a", "one", "three")))
    with pytest.raises(UsageError, match="line 3: this <seg> is never closed"):
        read_pairs(
            write_sets(
                format_document("a", "eins", "zwei").replace("</seg>", "", 1), format_document("a", "one", "two")
            )
        )


def test_sgml_rejects_single_side(write_sets):
    with pytest.raises(UsageError, match="contains one language"):
        read_pairs(f"{write_sets(format_document('a', 'eins'), format_document('a', 'one'))}-src.de.sgm")


def test_wmt_xml_reads_references_but_not_system_output(tmp_path):
    versions = [("src", "de", "eins"), ("hyp", "en", "uno"), ("ref", "en", "one"), ("ref", "en", "a")]
    body = "".join(f'<{tag} lang="{code}"><p><seg id="1">{text}</seg></p></{tag}>' for tag, code, text in versions)
    path = write_file(tmp_path / "c.xml", f"<dataset><collection><doc>{body}</doc></collection></dataset>")
    assert read_entries(path) == [("eins", "one", "a")]
    assert read_entries(path, "en", "de") == [("one", "eins")]


@pytest.mark.parametrize(
    ("corpus", "languages", "retained_count", "dropped_count"),
    [
        ("formats/sgm/test", ("fr", "en"), 85, 0),
        ("formats/wmt-xml/sample-src-ref.xml", ("en", "ha"), 1000, 5),
        ("formats/xliff/validators.de.xlf", ("en", "de"), 116, 0),
        ("formats/tmx/ImportTest2A.tmx", ("en", "fr"), 7, 0),
        ("formats/tmx/ImportTest1K.tmx", ("de", "en"), 1, 1),
    ],
)
def test_real_files_have_expected_counts(real_data, corpus, languages, retained_count, dropped_count):
    result = CorpusResult(real_data / corpus, *languages)
    assert (len(result.pairs), len(result.dropped)) == (retained_count, dropped_count)


def test_tmx_compliance_kit_matches_in_every_encoding(real_data):
    for letter in "DEFGH":
        pairs = read_pairs(real_data / f"formats/tmx/ImportTest1{letter}.tmx", "en_US", "en_GB")
        assert pairs[1] == ("ÿ=U+00FF, ™=U+2122, ’=U+2019",) * 2


def test_iwslt_xml_matches_tokenized_copy(real_data):
    def extract_letters(text):
        # The tokenized copy escapes "&" twice: "h &amp; amp ; m".
        return "".join(filter(str.isalpha, html.unescape(html.unescape(text.replace(" ", ""))).lower()))

    def read_letters(corpus):
        return [(extract_letters(source), extract_letters(target)) for source, target in read_pairs(real_data / corpus)]

    assert read_letters("iwslt16-de-en/IWSLT16.TED.tst2013.de-en.{lang}.xml") == read_letters("ted-de-en/tst2013")
