"""Overlap with a validation or test set is dropped from training, or else that set is labelled as not held out."""

import hashlib
import unicodedata

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from hf_mlo.cli import main
from hf_mlo.data.arguments import DataArguments
from hf_mlo.data.set_loader import DataCompatibility
from hf_mlo.data.splits import load_splits
from hf_mlo.data.text_hashing import hash_punctuated_text, hash_text
from hf_mlo.errors import UsageError
from tests.helpers.corpus_files import write_file, write_parallel_text

REVERSE_OPTIONS = "source_lang=en,target_lang=de"


def make_pairs(numbers):
    return [(f"Das ist der Satz Nummer {number}.", f"This is sentence number {number}.") for number in numbers]


def list_pairs(splits, split):
    return [(row["source"], row["target"]) for text_set in splits.get_sets(split) for row in text_set.texts]


def list_notes(splits):
    return [text_set.overlap_note for text_set in splits.sets if text_set.split != "train"]


@pytest.fixture(autouse=True)
def _skip_language_identification(monkeypatch):
    monkeypatch.setattr("hf_mlo.data.corpus.check_languages", lambda *_: "")


@pytest.fixture
def write(tmp_path):
    return lambda name, pairs: str(write_parallel_text(tmp_path, pairs, name))


@pytest.fixture
def load(tmp_path):
    def load(trained_splits=None, *, train=True, compatibility=None, **flags):
        """Load the sets of a run whose starting model was trained on `trained_splits`."""
        args = DataArguments(**{"source_lang": "de", "target_lang": "en"} | flags)
        return load_splits(
            args,
            train=train,
            validation=args.has_validation,
            test=args.has_test,
            cache_dir=str(tmp_path / "cache"),
            model_texts=trained_splits and trained_splits.training_record.merge_parts(),
            compatibility=compatibility,
        )

    return load


@given(st.text(st.characters(codec="latin-1")) | st.text())
@example(bytes(range(256)).decode("latin-1"))
def test_hash_ignores_case_spacing_and_composition(text):
    normalized = unicodedata.normalize("NFC", "".join(text.casefold().split()))
    assert hash_punctuated_text(text) == int.from_bytes(hashlib.blake2b(normalized.encode(), digest_size=8).digest())


def test_overlap_matches_across_composition_and_no_break_spaces(load, write):
    pairs = [
        ("Größere Bäume blühen später !", "Les arbres âgés fleurissent !"),
        ("Übermorgen.", "모레 다시 만나요 우리"),
    ]
    variants = [tuple(unicodedata.normalize("NFD", text).replace(" ", "\xa0") for text in pair) for pair in pairs]
    corpus, test = write("train", pairs + make_pairs(range(3))), write("test", variants)
    assert list_pairs(load(train_file=corpus, test_file=test), "train") == make_pairs(range(3))
    splits = load(load(train_file=corpus), train=False, test_file=test)
    assert list_notes(splits) == ["not held out: 2 of 2 pairs are in the training data of the model"]


@pytest.mark.parametrize(
    ("text", "variant"),
    [
        ('He said: "I don\'t know."', "he said : &quot; i don &apos;t know . &quot;"),
        ("„Größe zählt“, sagte er – leise.", '"Grösse zählt" sagte er - leise'),
        ("A well-known [R&D] <b> firm.", "a well @-@ known &#91; r &amp; d &#93; &lt; b &gt; firm"),
        ('Say "no" to it.', "say &amp; quot ; no &amp; quot ; to it ."),
        ("Das ist ein Hund.", "Das ist ein Hund"),
        ("I'm here.", "i &apos;m here ."),
        ("他说：“今天天气很好。”", '他 说 : " 今天 天气 很 好 "'),
        ("你好吗？", "你 好 吗 ？"),
        ("यह मेरी किताब है।", "यह मेरी किताब है"),
        ("هل أنت بخير، يا صديقي؟", "هل أنت بخير يا صديقي"),
    ],
)
def test_hash_matches_tokenized_variant(text, variant):
    assert hash_text(text) == hash_text(variant)


@pytest.mark.parametrize(
    ("text", "other_text"),
    [
        ("Save", "Save..."),
        ("Сохранить как", "Сохранить как…"),
        ("保存", "保存…"),
        ("%s", "%d"),
        ("%s: %s (%d/%d)", "%s %s %d %d"),
        ("1.5", "15"),
        ("1.2.3.45", "1.2.34.5"),
        ("?", "!"),
        ("It costs 5 € in all.", "It costs 5 $ in all."),
        ("यह मेरा काम है।", "यह मेरा कम है।"),
    ],
)
def test_hash_distinguishes_short_phrases_symbols_and_marks(text, other_text):
    assert hash_text(text) != hash_text(other_text)


@given(st.text(st.characters(codec="latin-1"), min_size=30))
def test_hash_of_latin_1_equals_that_of_other_text(text):
    text = f"Four words come first {text}"
    assert hash_text(text) == hash_text(f"{text}…")


@pytest.mark.parametrize("is_legacy", [False, True])
def test_copy_without_punctuation_is_dropped_or_labelled(load, write, is_legacy):
    copies = [(source[:-1], target[:-1]) for source, target in make_pairs(range(3))]
    corpus, test = write("train", copies + make_pairs(range(3, 9))), write("test", make_pairs(range(3)))
    splits = load(train_file=corpus, test_file=test, compatibility=DataCompatibility(drops_all_overlap=not is_legacy))
    assert (len(splits.train), any(list_notes(splits))) == ((9, True) if is_legacy else (6, False))
    assert any(list_notes(load(splits, train=False, test_file=test))) == is_legacy


def test_holdouts_are_those_of_earlier_releases(load, write):
    """A model of an earlier release has no training record, so other holdouts would overlap without a label."""
    flags = {"train_file": write("corpus", make_pairs(range(50))), "validation_holdout": 5, "test_holdout": 0.1}
    splits, legacy_splits = load(**flags), load(**flags, compatibility=DataCompatibility(drops_all_overlap=False))
    for split in ("train", "validation", "test"):
        assert list_pairs(splits, split) == list_pairs(legacy_splits, split)


@pytest.mark.parametrize(("new_count", "expected_count"), [(2, 1), (40, 8)])
def test_reduced_holdout_logs_its_cause(load, write, caplog, new_count, expected_count):
    trained_splits = load(train_file=write("old", make_pairs(range(200))))
    corpus = write("all", make_pairs(range(200 + new_count)))
    for _ in range(2):  # The second call reads the cache.
        caplog.clear()
        assert len(load(trained_splits, train_file=corpus, test_holdout=8).tests[""]) == expected_count
        warnings = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
        expected = "only 1 of the 8 requested pairs. Of 202 candidates, 200 are in the model's training data"
        assert [expected in warning for warning in warnings] == [True] * (expected_count < 8)


@pytest.mark.parametrize("holdout_size", [0, 4])
def test_sets_among_training_files_are_dropped(load, write, holdout_size):
    corpus, validation, test = (write(f"c{start}", make_pairs(range(start, start + 20))) for start in (0, 20, 40))
    flags = {"validation_file": validation, "test_file": test, "test_holdout": holdout_size}
    splits = load(train_file=[corpus, validation, test], **flags)
    assert list_pairs(splits, "train") == list_pairs(load(train_file=corpus, **flags), "train")
    assert len(splits.train) == 20 - holdout_size
    assert "Training c20: 0 pairs, 20 dropped of 20 read" in splits.report
    assert not any(list_notes(splits))


def test_references_are_dropped_and_short_phrases_stay(load, write):
    test_pairs = [*make_pairs(range(3)), ("Ja.", "Yes."), ("Es regnet heute.", "今日は雨が降っています。")]
    other_pairs = [(f"Eine andere Quelle {index}", target.upper()) for index, (_, target) in enumerate(test_pairs)]
    splits = load(train_file=write("train", [*other_pairs, test_pairs[0]]), test_file=write("test", test_pairs))
    assert list_pairs(splits, "train") == [other_pairs[3]]
    assert "4 dropped, target also in test (--drop_overlap): lines 1, 2, 3, 5" in splits.report
    assert "1 dropped, source also in test (--drop_overlap): line 6" in splits.report
    assert list_notes(splits) == [""]


def test_every_reference_is_dropped_from_either_side(load, tmp_path):
    test_file = tmp_path / "test.jsonl"
    test_file.write_text('{"de": "Der Hund bellt sehr laut.", "en": ["The dog barks a lot.", "The dog is very loud."]}')
    pairs = [("The dog is very loud.", "Le chien est bruyant."), ("It is raining again today.", "Il pleut encore.")]
    corpus = write_file(tmp_path / "train.tsv", "".join(f"{source}\t{target}\n" for source, target in pairs))
    splits = load(train_file=f"{corpus},source_lang=en,target_lang=fr", test_file=test_file)
    assert list_pairs(splits, "train") == pairs[1:]


def test_corpus_command_drops_references(write, capsys):
    (_, reference), *pairs = make_pairs(range(3))
    corpus, test = write("train", [("Eine ganz andere Quelle.", reference), *pairs]), write("test", make_pairs([0]))
    assert main(["corpus", corpus, "--source_lang", "de", "--target_lang", "en", "--test_file", test]) == 0
    assert "1 dropped, target also in test (--drop_overlap): line 1" in capsys.readouterr().out


@pytest.mark.parametrize("holdout_size", [0, 4])
@pytest.mark.parametrize("test_name", ["corpus", "copy"])
def test_only_corpus_as_test_set_is_labelled(load, write, test_name, holdout_size):
    corpus, test = write("corpus", make_pairs(range(20))), write(test_name, make_pairs(range(20)))
    splits = load(train_file=corpus, test_file=test, validation_holdout=holdout_size)
    assert len(splits.train) == 20 - holdout_size
    origins = "the training data or the validation set" if holdout_size else "the training data"
    assert list_notes(splits)[-1] == f"not held out: 20 of 20 pairs are in {origins}"


def test_corpus_that_only_joins_the_sets_is_rejected(load, write):
    files = {"validation_file": write("dev", make_pairs(range(5))), "test_file": write("test", make_pairs(range(5, 9)))}
    with pytest.raises(UsageError, match=r"no usable pair, since all overlap.*--drop_overlap false"):
        load(train_file=write("train", make_pairs(range(9))), **files)


def test_retained_overlap_is_counted_among_the_used_pairs(load, write):
    files = {"train_file": write("train", make_pairs(range(10))), "test_file": write("test", make_pairs(range(5, 50)))}
    splits = load(**files, drop_overlap=False, max_train_samples=7, max_predict_samples=30)
    assert list_notes(splits) == ["not held out: 2 of 30 pairs are in the training data"]


@pytest.mark.parametrize(
    ("shared_count", "note"), [(40, "not held out: 40 of 40 pairs are in the validation set"), (1, "")]
)
def test_test_set_that_repeats_validation_is_labelled(load, write, shared_count, note):
    validation, test = write("dev", make_pairs(range(shared_count))), write("test", make_pairs(range(40)))
    assert list_notes(load(train=False, validation_file=validation, test_file=test)) == ["", note]


@pytest.mark.parametrize("direction", ["", f",{REVERSE_OPTIONS}"])
def test_set_that_the_model_was_trained_on_is_labelled(load, write, direction):
    trained_splits = load(train_file=write("old", make_pairs(range(10))) + direction)
    test = write("test", make_pairs(range(9, 50)))
    note = "not held out: 1 of 41 pairs are in the training data of the {}"
    assert list_notes(load(trained_splits, train=False, test_file=test)) == [note.format("model")]
    splits = load(trained_splits, train_file=write("new", make_pairs(range(60, 70))), test_file=test)
    assert list_notes(splits) == [note.format("starting model")]


@pytest.mark.parametrize(("sentence_count", "is_labelled"), [(40, False), (2, True)])
def test_seen_short_phrase_labels_only_a_set_that_it_affects(load, write, sentence_count, is_labelled):
    trained_splits = load(train_file=write("old", [("Danke.", "Thank you.")]))
    test = write("test", [("Danke.", "Thank you."), *make_pairs(range(sentence_count))])
    assert any(list_notes(load(trained_splits, train=False, test_file=test))) == is_labelled


def test_unused_pairs_are_not_recorded(load, write):
    corpora = [write("used", make_pairs(range(10))), write("unused", make_pairs(range(10, 20))) + ",weight=0"]
    record = load(train_file=corpora, max_train_samples=4).training_record
    assert record.added.sources.tolist() == sorted(hash_text(source) for source, _ in make_pairs(range(4)))
    assert record.added.targets.tolist() == sorted(hash_text(target) for _, target in make_pairs(range(4)))


@pytest.mark.parametrize("is_one_file", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_holdouts_take_only_unseen_pairs(load, write, is_one_file, seed):
    old_pairs, new_pairs = make_pairs(range(60)), make_pairs(range(60, 100))
    # New sources with old targets, as back-translation makes them.
    other_pairs = [(f"Anders gesagt: {source}", target) for source, target in old_pairs]
    old, new = write("old", old_pairs), write("new", new_pairs + other_pairs)
    corpora = write("all", old_pairs + new_pairs + other_pairs) if is_one_file else [old, new]
    splits = load(load(train_file=old), train_file=corpora, validation_holdout=5, test_holdout=8, holdout_seed=seed)
    validation, test = list_pairs(splits, "validation"), list_pairs(splits, "test")
    assert (len(validation), len(test), len({*validation, *test} & {*new_pairs})) == (5, 8, 13)
    assert (len(splits.train), list_notes(splits)) == (160 - 13, ["", ""])


def test_holdouts_without_unseen_pairs_are_labelled(load, write):
    corpus = write("corpus", make_pairs(range(40)))
    splits = load(load(train_file=corpus), train_file=corpus, validation_holdout=3, test_holdout=5)
    assert len(splits.train) == 32
    note = "not held out: {0} of {0} pairs are in the training data of the starting model"
    assert list_notes(splits) == [note.format(3), note.format(5)]


@pytest.mark.parametrize("size", [20, 0.1])
def test_holdout_leaves_new_pairs_for_training(load, write, size):
    trained_splits, new_pairs = load(train_file=write("old", make_pairs(range(200)))), make_pairs(range(200, 210))
    splits = load(trained_splits, train_file=write("all", make_pairs(range(210))), test_holdout=size)
    assert set() < set(list_pairs(splits, "test")) < set(new_pairs)
    assert len(set(list_pairs(splits, "train")) & set(new_pairs)) >= 5


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize("sizes", [(6, 9), (0.05, 0.1)])
def test_later_commands_repeat_the_holdouts_of_a_model(load, write, train, sizes):
    flags = {
        "train_file": write("all", make_pairs(range(100))),
        "validation_holdout": sizes[0],
        "test_holdout": sizes[1],
    }
    first_splits = splits = load(load(train_file=write("old", make_pairs(range(60)))), **flags)
    for _ in range(2):
        splits = load(splits, train=train, **flags)
        assert (splits.validation_digest, splits.tests[""][:]) == (
            first_splits.validation_digest,
            first_splits.tests[""][:],
        )
        assert list_notes(splits) == ["", ""]


def test_holdouts_of_both_directions_are_disjoint(load, write):
    corpus = write("corpus", make_pairs(range(40)))
    splits = load(train_file=[corpus, f"{corpus},{REVERSE_OPTIONS}"], validation_holdout=6, test_holdout=6)
    train, validation, test = (
        set(map(frozenset, list_pairs(splits, split))) for split in ("train", "validation", "test")
    )
    assert len(train) + len(validation) + len(test) == len(train | validation | test) == 40
    assert not any(list_notes(splits))


def test_earlier_release_keeps_its_pairs(load, write):
    """The digests are those that the format-2 release computes."""
    pairs = make_pairs(range(40))
    corpus = write("corpus", pairs + [(f"Anders gesagt: {source}", target) for source, target in pairs])
    test = write("test", make_pairs(range(35, 45)))
    splits = load(
        load(train_file=write("old", pairs[:20])),
        compatibility=DataCompatibility(classifies_columns=False, checks_corpora=False, drops_all_overlap=False),
        train_file=[corpus, f"{corpus},{REVERSE_OPTIONS}", f"{test},holdout=false"],
        test_file=[test, write("other", pairs[:3])],
        validation_holdout=9,
        test_holdout=9,
    )
    assert splits.train_digest == "6dab6708bba51280b80956e0bb540f0531b3fc2c115c770e42e52e7c20e7999a"
    assert splits.validation_digest == "d1c3accfe726e7ef36dc17e04127e80fc5e2fe7b64ad19cc90e80ea128a63526"
    assert all(list_notes(splits))


@pytest.mark.parametrize("corpus", ["a.tsv,weight=1,weight=2", "x=a.tsv,name=y", "a.tsv,corpus=b.tsv"])
def test_repeated_corpus_option_is_rejected(corpus):
    with pytest.raises(UsageError, match="twice"):
        DataArguments(source_lang="de", target_lang="en", train_file=corpus)
