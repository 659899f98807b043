"""What `Translator` preserves, tested with a random model, a stubbed engine, and t5-small."""

import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_mlo import Translator
from hf_mlo.inference.engines.base import Engine, EngineOutput
from hf_mlo.text.spans import Span
from tests.helpers.models import make_tiny_model
from tests.helpers.tokenizer_pairs import make_tokenizers


@pytest.fixture(scope="module")
def model_and_tokenizers(tmp_path_factory):
    tokenizers = make_tokenizers(tmp_path_factory.mktemp("cache"))
    model = make_tiny_model("bart", vocab_size=tokenizers.target_vocab_size, init_std=1.0)
    model.generation_config.update(max_length=8)
    return model, tokenizers


@pytest.fixture
def make_stubbed_translator(model_and_tokenizers, monkeypatch):
    """A factory of translators whose engine returns `responses[text]` or else upper case, and records its inputs."""

    def make_translator(responses=(), **options):
        model_inputs = []

        def translate(self, texts, config, n_best, batch_size):
            model_inputs.extend(texts)
            model_outputs = [dict(responses).get(text, text.upper()) for text in texts]
            return [EngineOutput([model_output], [-0.1], -0.1, False, False, False) for model_output in model_outputs]

        monkeypatch.setattr(Engine, "translate", translate)
        translator = Translator(*model_and_tokenizers, **options)
        translator.model_inputs = model_inputs
        return translator

    return make_translator


def translate_with_reasons(translator, text, **settings):
    [result] = translator.check([text], **settings)
    return result.translations[0].text, [warning.reason for warning in result.doubts]


@pytest.mark.parametrize(
    ("text", "sentences"),
    [
        ("  Ein Hund.  Er läuft!\t", ["Ein Hund.", "Er läuft!"]),
        ("Er kommt am 4. Mai an. Der 3. Wagen ist voll.", ["Er kommt am 4. Mai an.", "Der 3. Wagen ist voll."]),
        ("- 1. Öffnen. Dr. Roth kommt.", ["1. Öffnen.", "Dr. Roth kommt."]),
        ("  -A, -B      alle zeigen", ["alle zeigen"]),
        ("1) Öffnen\u00a0. Plan A\u202f. Gut", ["Öffnen\u00a0.", "Plan A\u202f. Gut"]),
        ("Eins\nzwei\r\n", ["Eins", "zwei"]),
        ("<P><B>Ein Hund.</B> Gut 🎉</P>", ["Ein Hund.", "Gut"]),
        ("Ein <B>Hund. Er</B> läuft.", ["Ein X1 Hund.", "Er X1 läuft."]),
    ],
)
def test_translator_sends_sentences_to_model_and_copies_the_rest(make_stubbed_translator, text, sentences):
    translator = make_stubbed_translator()
    assert translator([text]) == [text.upper()]
    assert translator.model_inputs == sentences


def test_split_sentences_false_sends_complete_line(make_stubbed_translator):
    translator = make_stubbed_translator()
    assert translator([" Ein Hund. Er läuft."], split_sentences=False) == [" EIN HUND. ER LÄUFT."]
    assert translator.model_inputs == ["Ein Hund. Er läuft."]


def test_join_adds_spaces_after_unspaced_source_script(make_stubbed_translator):
    assert make_stubbed_translator({"你好。": "Hello.", "再见！": "Bye!"})(["你好。再见！"]) == ["Hello. Bye!"]


def test_line_without_words_bypasses_model(make_stubbed_translator):
    translator = make_stubbed_translator()
    assert translator(["\u200b", " \ufeff ", "🎉", "%s: %d", "---"]) == ["", "", "🎉", "%s: %d", "---"]
    assert translator.model_inputs == []


def test_empty_model_output_is_replaced_by_source_sentence(make_stubbed_translator):
    assert translate_with_reasons(make_stubbed_translator({"Zwei.": ""}), "Eins. Zwei.") == (
        "EINS. Zwei.",
        ["odd length"],
    )


def test_overlong_sentence_is_split_into_chunks(make_stubbed_translator):
    text = ", ".join(["der Hund sieht die Katze"] * 100)
    translator = make_stubbed_translator()
    translation, reasons = translate_with_reasons(translator, text)
    assert translation == text.upper()
    assert "too long" in reasons
    assert all(map(translator._engine.fits_source_limit, translator.model_inputs))


@pytest.mark.parametrize(
    ("text", "model_input", "model_output", "expected"),
    [
        ("Hallo {a}, {b}!", "Hallo X1, X2!", "X2 and X1!", "{b} and {a}!"),
        ("Der BMW X1 kostet %s.", "Der BMW X1 kostet X2.", "X2 buys the X1.", "%s buys the X1."),
        ("Sieh <b>%d Hunde</b> an.", "Sieh X1 Hunde X2 an.", "See X1 dogs X2 .", "See <b>%d dogs</b> ."),
        ("Es sind %dpx.", "Es sind X1 px.", "It is x1 px.", "It is %dpx."),
        ("Von {a}", "Von X1", "d'X1", "d’{a}"),
        ("Ein </s> Hund", "Ein X1 Hund", "A X1 dog", "A </s> dog"),
        ("Es sind 10⁶ Zellen.", "Es sind X1 Zellen.", "X1 cells.", "10⁶ cells."),
    ],
)
def test_spans_are_restored_at_mask_positions(make_stubbed_translator, text, model_input, model_output, expected):
    assert (
        translate_with_reasons(make_stubbed_translator({model_input: model_output, text: "nothing"}), text)[0]
        == expected
    )


@pytest.mark.parametrize(
    ("text", "model_input", "model_output"),
    [
        ("Ein %s Hund", "Ein X1 Hund", "A dog"),
        ("Ein %s Hund", "Ein X1 Hund", "A X1 X1 dog"),
        ("Ein %s Hund", "Ein X1 Hund", "A X1 X2 dog"),
        ("Ein %s Hund", "Ein X1 Hund", "A X1 dog %d"),
        ("Ein %s Hund", "Ein X1 Hund", "A X1 dog, 5 % off"),
        ("Ein %s Hund %d da", "Ein X1 Hund X2 da", "A X2 dog X1"),
        ("Ein <b>roter</b> Hund", "Ein X1 roter X2 Hund", "A X2 red X1 dog"),
        ("Ein <b>roter</b> Hund", "Ein X1 roter X2 Hund", "A X1 X2 red dog"),
        ("Ein <b>roter</b> <i>Hund</i> da", "Ein X1 roter X2 X3 Hund X4 da", "A X1 red X3 X2 dog X4"),
    ],
)
def test_corrupted_span_triggers_fallback(make_stubbed_translator, caplog, text, model_input, model_output):
    translator = make_stubbed_translator({model_input: model_output, text: "nothing"})
    expected = re.sub(r"(?<![%</\w])\w+", lambda word: word[0].upper(), text)
    assert translator(["Gut.", text]) == ["GUT.", expected]
    assert model_input in translator.model_inputs
    assert "Line(s) 2 were translated in fragments" in caplog.text


def test_unmasked_attempt_is_used_if_masks_are_dropped(make_stubbed_translator):
    translator = make_stubbed_translator({"Ein X1 Hund": "A dog", "Ein %s Hund": "A dog %s"})
    assert translate_with_reasons(translator, "Ein %s Hund") == ("A dog %s", [])


@pytest.mark.parametrize("literal", ["example.com/help", "notes.txt", "/etc/hosts", "--all", "$1", "[y/N]"])
def test_program_literals_are_preserved(make_stubbed_translator, literal):
    assert make_stubbed_translator(glossary={"notes": "a", "all": "b"})([f"sieh {literal} an"]) == [
        f"SIEH {literal} AN"
    ]


def test_markdown_link_text_is_translated(make_stubbed_translator):
    assert make_stubbed_translator()(["lies [das hier](docs/a.md) bitte"]) == ["LIES [DAS HIER](docs/a.md) BITTE"]


def test_spurious_mask_is_removed(make_stubbed_translator):
    assert make_stubbed_translator({"Der Hund": "The X1 dog", "Der X3": "The X3"})(["Der Hund", "Der X3"]) == [
        "The dog",
        "The X3",
    ]


def test_inline_code_inside_icu_syntax_or_tag_is_preserved(make_stubbed_translator):
    singular, plural, url = Span(""), Span(""), Span("")
    icu = ["{n, plural, one {", singular, " ding} other {", plural, " dinge}}"]
    tag = ['sieh <a href="', url, '" class="link">hier</a> nach']
    assert [result.fragments for result in make_stubbed_translator().check([icu, tag])] == [
        ["{n, plural, one {", singular, " DING} other {", plural, " DINGE}}"],
        ['SIEH <a href="', url, '" class="link">HIER</a> NACH'],
    ]


@given(st.text(st.sampled_from(list("aA1 .!?%s{}<>/\"'()-…。„X\n\u00a0\u3000\u2028\u200bİé你🎉")), max_size=30))
@settings(max_examples=300)
def test_identity_model_round_trips_any_text(model_and_tokenizers, text):
    translator = Translator(*model_and_tokenizers)
    translator._engine.translate = lambda texts, *_: [
        EngineOutput([source], [0], 0, False, False, False) for source in texts
    ]
    assert re.sub(r"[\s\u200b]", "", translator([text])[0]).replace("’", "'") == re.sub(r"[\s\u200b]", "", text)


def test_protect_patterns_are_preserved(make_stubbed_translator):
    assert make_stubbed_translator(protect=[r"\[\w+]", "acme"])(["der [name] von acme"]) == ["DER [name] VON acme"]


PROTECTED_TEXTS = ["%s", "%(n)d", "{user}", "<img/>", "https://a.org/b", "a@b.org", "10⁶", "1½", "👍🏽", "</s>", "[id]"]


@given(st.lists(st.sampled_from([*PROTECTED_TEXTS, "Hund", "die Katze.", "<b>rot</b>", "<", "\n", "Der"]), max_size=8))
def test_spans_are_preserved_with_random_model(model_and_tokenizers, words):
    text = " ".join(words)
    translation = Translator(*model_and_tokenizers, protect=r"\[id]")([text])[0]
    protected_pattern = re.compile("|".join(map(re.escape, [*PROTECTED_TEXTS, "<b>", "</b>"])))
    assert Counter(protected_pattern.findall(translation)) == Counter(protected_pattern.findall(text))
    assert translation.count("<") >= text.count("<")


def test_check_returns_source_span_objects(make_stubbed_translator):
    opening, closing, value = Span("", "markup", opens="g"), Span("", "markup", closes="g"), Span("")
    [result] = make_stubbed_translator().check([["Ein ", opening, "Hund", closing, " %s bei ", value]])
    assert result.fragments == ["EIN ", opening, "HUND", closing, " %s BEI ", value]


def test_n_best_of_paragraph_has_descending_scores(model_and_tokenizers):
    [translations] = Translator(*model_and_tokenizers).stream(["Der Hund sieht %s. Die Katze schläft."], n_best=3)
    assert [text.count("%s") for text, _ in translations] == [1] * 3
    assert translations[0].score > translations[1].score > translations[2].score


GLOSSARY = {
    "Pumpe": "pump",
    "neue Pumpe": "NewPump",
    "Pumpe Typ A": "type A",
    "請求書": "invoice",
    "C++": "cpp",
    "청구서": "bill",
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("die PUMPE läuft", "DIE pump LÄUFT"),
        ("die Pumpen und die Ölpumpe", "DIE PUMPEN UND DIE ÖLPUMPE"),
        ("die neue  Pumpe", "DIE NewPump"),
        ("die neue Pumpe Typ A", "DIE NEUE type A"),
        ("die 청구서를 c", "DIE bill를 C"),
        ("Pumpe läuft", "Pump LÄUFT"),
        ("in C++ mit {Pumpe}", "IN cpp MIT {Pumpe}"),
        ("明日請求書を送ります。", "明日invoiceを送ります。"),
    ],
)
def test_glossary_matches_whole_words_longest_first(make_stubbed_translator, text, expected):
    assert make_stubbed_translator(glossary=GLOSSARY)([text]) == [expected]


def test_glossary_term_is_preserved_if_model_drops_it(make_stubbed_translator):
    responses = {
        "明日X1を送ります。": "No.",
        "明日請求書を送ります。": "No.",
        "明日": "Tomorrow.",
        "を送ります。": "goes out.",
    }
    translation, reasons = translate_with_reasons(
        make_stubbed_translator(responses, glossary=GLOSSARY), "明日請求書を送ります。"
    )
    assert (translation, reasons[0]) == ("Tomorrow invoice goes out.", "fallback")


def test_memory_translates_matching_segment_or_sentence(make_stubbed_translator):
    translator = make_stubbed_translator(memory={"Die Pumpe läuft.": "It runs.", "%d Hunde": "Dogs"}, glossary=GLOSSARY)
    texts = [" Die Pumpe la\u0308uft.\n", "Die Pumpe läuft. Gut.", "die Pumpe läuft.", "%d Hunde", "%s Hunde"]
    results = list(translator.check(texts))
    expected = [" It runs.\n", "It runs. GUT.", "DIE pump LÄUFT.", "Dogs", "%s HUNDE"]
    assert [result.translations[0].text for result in results] == expected
    assert [result.is_from_memory for result in results] == [True, False, False, True, False]
    assert [results[index].doubts[0].reason for index in (0, 3)] == ["missing term", "changed placeholder"]


def test_memory_codes_are_replaced_by_document_codes(make_stubbed_translator):
    name, opening, closing = Span(""), Span("", "markup", opens="g"), Span("", "markup", closes="g")
    translator = make_stubbed_translator(memory={"Hallo <x1/>, <b>sieh</b> her": "<b>Look</b>, <x1/>"})
    [result] = translator.check([["Hallo ", name, ", ", opening, "sieh", closing, " her"]])
    assert result.fragments == [opening, "Look", closing, ", ", name]


@pytest.mark.parametrize(
    ("model_output", "reasons"),
    [
        ("He pays 1,500.50 for 3 dogs.", []),
        ("He pays ١٥٠٠.٥٠ for ٣ dogs.", []),
        ("He pays 1,500.50 for 4 dogs.", ["changed number"]),
        ("He pays 1500.50 for 3 dogs and dogs and dogs and.", ["loop"]),
        ("1500.50 3", ["odd length"]),
        ("Er zahlt 1.500,50 für 3 Hunde.", ["untranslated"]),
    ],
)
def test_check_reports_warning_reasons(make_stubbed_translator, model_output, reasons):
    source = "Er zahlt 1.500,50 für 3 Hunde."
    assert translate_with_reasons(make_stubbed_translator({source: model_output}), source)[1] == reasons


@pytest.fixture(scope="module")
def t5(t5_small):
    return Translator.from_pretrained(t5_small, target_lang="de", device="cpu")


def test_t5_translates_each_sentence_of_paragraph(t5_small, t5):
    sentences = ["The pump moves the water.", "A valve stops it.", "Never run the pump dry.", "The dealer sells them."]
    assert t5([" ".join(sentences)]) == [" ".join(t5(sentences))]
    without_prefix = Translator.from_pretrained(t5_small, device="cpu")
    assert without_prefix(["translate English to German: " + " ".join(sentences)]) == [" ".join(t5(sentences))]


def test_t5_preserves_text_outside_its_vocabulary(t5):
    cases = {
        "Keep the pressure < 3 bar.": ("< 3 bar", "Druck"),
        "The sample holds 10⁶ cells.": ("10⁶", "Zellen"),
        "Add 1½ cups of flour.": ("1½", "Mehl"),
        "The <pad> element adds a margin.": ("<pad>", "Element"),
        "The meeting is on <s>Monday</s> in the large room.": ("<s>Montag</s>", "Raum"),
        "He lives in Łódź and buys 5 Ω.": ("Łódź", "5 Ω", "lebt"),
    }
    for translation, substrings in zip(t5(cases), cases.values(), strict=True):
        assert all(substring in translation for substring in substrings), translation


def test_t5_reports_unknown_characters(t5):
    assert "unknown characters" in translate_with_reasons(t5, "Ångström was a man.")[1]
