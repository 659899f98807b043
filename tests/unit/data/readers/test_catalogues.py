import shutil
import subprocess

import pytest

from hf_mlo.errors import UsageError
from tests.helpers.corpus_files import PAIRS, CorpusResult, make_catalogue, read_pairs, write_file

HEADER = 'msgid ""\nmsgstr ""\n"Language: {}\\n"\n"{}\\n"\n\n'


def test_po_drops_unfinished_translations(tmp_path):
    body = """msgid "a long "
"line"
msgstr "eine Zeile"

#, fuzzy
msgid "guess"
msgstr "geraten"

msgid "open"
msgstr ""

#~ msgid "old"
#~ msgstr "alt"

msgid "file"
msgid_plural "files"
msgstr[0] "Datei"
msgstr[1] "Dateien"
#:
"""
    result = CorpusResult(write_file(tmp_path / "c.po", HEADER.format("de_DE", "X: y") + body), "en", "de")
    assert result.pairs == [("a long line", "eine Zeile"), ("file", "Datei"), ("files", "Dateien")]
    assert result.dropped == [(10, "translation marked as unfinished"), (14, "no translation"), (17, "obsolete")]


def test_po_plural_forms_follow_header_rule(tmp_path):
    header = HEADER.format("ar", "Plural-Forms: nplurals=3; plural=n==0 ? 0 : n==1 ? 1 : 2;")
    body = 'msgid "file"\nmsgid_plural "files"\nmsgstr[0] "zero"\nmsgstr[1] "one"\nmsgstr[2] "many"\n'
    assert read_pairs(write_file(tmp_path / "c.po", header + body), "en", "ar") == [("file", "one"), ("files", "many")]


def test_po_uses_declared_charset(tmp_path):
    text = HEADER.format("de", "Content-Type: text/plain; charset=ISO-8859-1") + 'msgid "green"\nmsgstr "grün"\n'
    assert read_pairs(write_file(tmp_path / "c.po", text, "latin-1")) == [("grün", "green")]


def test_catalogue_rejects_other_languages(tmp_path):
    path = write_file(tmp_path / "c.mo", make_catalogue(PAIRS).to_binary())
    with pytest.raises(UsageError, match="Its languages are: de, en"):
        read_pairs(path, "en", "fr")
    with pytest.raises(UsageError, match="--source_column msgstr --target_column msgid"):
        read_pairs(path, "de", "fr")
    assert read_pairs(path, "de", "fr", source_column="msgstr", target_column="msgid") == PAIRS


def test_locale_tree_yields_one_language_once(tmp_path):
    for locale in ("en_GB", "pt", "pt_BR"):
        messages = make_catalogue([(f"in {locale}", "message")], locale)
        write_file(tmp_path / locale / "LC_MESSAGES/app.po", str(messages))
        write_file(tmp_path / locale / "LC_MESSAGES/app.mo", messages.to_binary())
        write_file(tmp_path / locale / "LC_MESSAGES/app.json", "{}")
    assert read_pairs(tmp_path, "en", "pt_BR") == [("message", "in pt_BR")]
    assert read_pairs(tmp_path, "pt", "en") == [("in pt", "message")]
    with pytest.raises(UsageError, match="contains no en-de corpus"):
        read_pairs(tmp_path, "en", "de")


def test_package_prefix_reads_installed_catalogues(tmp_path, monkeypatch):
    write_file(tmp_path / "pack/de_DE/LC_MESSAGES/app.mo", make_catalogue(PAIRS).to_binary())
    write_file(tmp_path / "my_pack_de-1.dist-info/METADATA", "Name: my-pack-de\nVersion: 1\n")
    write_file(tmp_path / "my_pack_de-1.dist-info/RECORD", "pack/de_DE/LC_MESSAGES/app.mo,,\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert read_pairs("package:my-pack-DE") == PAIRS
    with pytest.raises(UsageError, match="pip install my-pack-fr"):
        read_pairs("package:my-pack-fr")


@pytest.mark.parametrize(("name", "content"), [("c.po", b'msgid "a"\nnonsense\n'), ("c.mo", b"\xde\x12\x04\x95\0")])
def test_corrupt_catalogue_is_rejected(tmp_path, name, content):
    with pytest.raises(UsageError, match=f"{name} is not a valid gettext catalogue"):
        read_pairs(write_file(tmp_path / name, content))


UNUSUAL = r"""#= no-wrap
msgid "a" "b" msgstr"c"  "d" # a comment
msgid "green"
msgstr "gr\303" "\274n \xc3\xa4 \101\x42" "C\\303\a!"
domain "messages"
  msgctxt "x"
  msgid
  "file" msgid_plural "files"
  msgstr [0] "Da\
tei"
  msgstr[ 1 ] "Dateien"
#,c-format fuzzy
#| msgid "guest"
msgid "guess"
msgstr "geraten"
#~| msgid "older"
#~ msgid "old"
#~ msgstr ""
#~ "alt"
"""
UNUSUAL_PAIRS = [("ab", "cd"), ("green", "grün ä ABC\\303\a!"), ("file", "Datei"), ("files", "Dateien")]
UTF_8 = HEADER.format("de", "Content-Type: text/plain; charset=UTF-8")


def test_po_parses_all_layouts_and_escapes(tmp_path):
    text = UTF_8 + UNUSUAL + '#= fuzzy\nmsgid "new"\nmsgstr "neu"\n'
    result = CorpusResult(write_file(tmp_path / "c.po", text), "en", "de")
    assert result.pairs == UNUSUAL_PAIRS
    unfinished = "translation marked as unfinished"
    assert result.dropped == [(17, unfinished), (21, "obsolete"), (25, unfinished)]


@pytest.mark.skipif(not shutil.which("msgfmt"), reason="needs gettext's msgfmt")
def test_po_parser_matches_msgfmt(tmp_path):
    subprocess.run(["msgfmt", "-o", tmp_path / "c.mo", write_file(tmp_path / "c.po", UTF_8 + UNUSUAL)], check=True)
    assert sorted(read_pairs(tmp_path / "c.mo", "en", "de")) == sorted(UNUSUAL_PAIRS)


def test_po_decodes_escaped_bytes_in_declared_charset(tmp_path):
    body = 'msgid "green"\nmsgstr "gr\\374n"\n'
    assert read_pairs(write_file(tmp_path / "c.po", UTF_8.replace("UTF-8", "ISO-8859-1") + body)) == [("grün", "green")]
    with pytest.raises(UsageError, match="line 6 has escapes that are not UTF-8"):
        read_pairs(write_file(tmp_path / "c.po", UTF_8 + body))


@pytest.mark.parametrize(
    "body",
    [
        'msgid "a" msgstr "cut',
        'msgid "a" msgstr "say "b" now"',
        'msgid "a"',
        'msgid "a" msgid "b" msgstr "c"',
        'msgid "a" msgstr "b" msgstr "c"',
        'msgid "a" msgstr[0] "b"',
        "<<<<<<< HEAD",
    ],
)
def test_po_syntax_error_names_line(tmp_path, body):
    with pytest.raises(UsageError, match=r"not a valid gettext catalogue: .*line 6 "):
        read_pairs(write_file(tmp_path / "c.po", UTF_8 + body))


@pytest.mark.parametrize("message", ["translator-credits", "translator_credits", "Your names", "Your emails"])
def test_catalogue_drops_translator_credits(tmp_path, message):
    result = CorpusResult(
        write_file(tmp_path / "c.mo", make_catalogue([*PAIRS, ("Erika Mustermann", message)]).to_binary())
    )
    assert (result.pairs, result.dropped) == (PAIRS, [(4, "a header or translators' credits")])


@pytest.mark.parametrize("key", ["cart.empty.title", "CART_EMPTY", "cartEmpty", "cart-empty", "shop:cart", "1024"])
def test_catalogue_warns_about_message_keys(tmp_path, key):
    write_file(tmp_path / "de.po", str(make_catalogue([("Ihr Warenkorb ist leer", key)])))
    write_file(tmp_path / "en.po", str(make_catalogue([("Your basket is empty", key)], "en")))
    assert f"the originals look like keys, such as {key!r}" in CorpusResult(tmp_path, "en", "de").warnings


def test_catalogue_does_not_treat_short_messages_as_keys(tmp_path):
    for message in ("Open", "Loading...", "E-mail", "Name:", "Read/write", "See example.org", "保存"):
        assert (
            "keys" not in CorpusResult(write_file(tmp_path / "c.po", str(make_catalogue([("Text", message)])))).warnings
        )


def test_po_reads_django_catalogue(real_data):
    pairs = read_pairs(real_data / "formats/po/django.de.po", "en", "de")
    assert (len(pairs), pairs[1]) == (371, ("Arabic", "Arabisch"))
