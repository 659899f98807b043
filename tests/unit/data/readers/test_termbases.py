"""TBX 2 and 3."""

import pytest

from hf_mlo.data.readers.base import NO_TRANSLATION, REJECTED
from hf_mlo.errors import UsageError
from tests.helpers.corpus_files import CorpusResult, write_file

NOTE = '<termNote type="administrativeStatus">{}Term-admn-sts</termNote>'
TBX_2 = ("martif", "termEntry", "langSet")
TBX_3 = ('tbx xmlns="urn:iso:std:iso:30042:ed-2" xmlns:min="min"', "conceptEntry", "langSec")
STYLES = {
    "tig": (*TBX_2, f"<tig><term>{{}}</term>{NOTE}</tig>"),
    "ntig": (*TBX_2, f"<ntig><termGrp><term>{{}}</term><termNoteGrp>{NOTE}</termNoteGrp></termGrp></ntig>"),
    "by attribute": (*TBX_3, f"<termSec><term>{{}}</term>{NOTE}</termSec>"),
    "by tag": (*TBX_3, "<termSec><term>{}</term><min:usageStatus>{}</min:usageStatus></termSec>"),
}


@pytest.fixture(params=STYLES)
def write_termbase(request, tmp_path):
    """A concept maps each language to its terms, each `text:status`. The concepts start on line 2, one per line."""
    root, entry, section, term = STYLES[request.param]

    def format_section(language, terms):
        term_elements = "".join(term.format(*spec.partition(":")[::2]) for spec in terms.split(","))
        return f'<{section} xml:lang="{language}">{term_elements}</{section}>'

    def write_concepts(*concepts):
        body = "".join(
            f"<{entry}>{''.join(map(format_section, concept, concept.values()))}</{entry}>\n" for concept in concepts
        )
        return write_file(tmp_path / "terms.tbx", f"<{root}><text><body>\n{body}</body></text></{root.split()[0]}>")

    return write_concepts


def test_tbx_pairs_each_source_term_with_best_target(write_termbase):
    path = write_termbase(
        {"en-US": "laptop,notebook:deprecated", "fr": "portable", "de": "Rechner:admitted,Laptop:preferred"},
        {"de": "Mail:superseded,E-<hi>Mail</hi>,Post", "en-US": "email"},
        {"en-US": "disk", "de": "Scheibe:deprecated"},
        {"en-US": "cloud"},
    )
    result = CorpusResult(path, "en", "de")
    assert result.pairs == [("laptop", "Laptop"), ("notebook", "Laptop"), ("email", "E-Mail")]
    assert result.dropped == [(4, REJECTED), (5, NO_TRANSLATION)]
    assert CorpusResult(path, "de", "en").pairs[:2] == [("Rechner", "laptop"), ("Laptop", "laptop")]


def test_tbx_rejects_absent_or_ambiguous_languages(write_termbase):
    path = write_termbase({"en": "screen", "pt-BR": "tela"}, {"en": "file", "pt-PT": "ficheiro"})
    with pytest.raises(UsageError, match="Its languages are: en, pt-br, pt-pt"):
        CorpusResult(path, "en", "de")
    with pytest.raises(UsageError, match="pt-br and pt-pt"):
        CorpusResult(path, "en", "pt")
    assert CorpusResult(path, "en", "pt_BR").pairs == [("screen", "tela")]
