"""Real tokenizer classes with tiny vocabularies, trained offline on the synthetic German-English corpus."""

import io
import json
import tempfile
from functools import cache
from pathlib import Path

import sentencepiece
import transformers
from tokenizers import ByteLevelBPETokenizer, SentencePieceBPETokenizer

from hf_mlo.data.synthetic import generate_synthetic_pairs

FAIRSEQ_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]


def create_tokenizer(family, directory, **options):
    """Save a tokenizer of `family` in `directory`, and return it as loaded from there."""
    builders = {
        "t5": _build_t5,
        "bart": _build_bart,
        "nllb": _build_nllb,
        "mbart": _build_mbart,
        "mbart50": _build_mbart50,
        "m2m100": _build_m2m100,
        "m2m100_as_published": _build_m2m100_as_published,
        "marian": _build_marian,
    }
    Path(directory).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        tokenizer = builders[family](temporary_directory, **options)
        tokenizer.save_pretrained(str(directory))
    return type(tokenizer).from_pretrained(str(directory))


def get_vocabulary_size(tokenizer):
    """Return the number of embeddings that a model needs. `len(tokenizer)` excludes M2M100's language tags."""
    return max([len(tokenizer) - 1, *getattr(tokenizer, "lang_code_to_id", {}).values()]) + 1


def _build_t5(_temporary_directory, target_codes=()):
    """With `target_codes` such as `("en", "fr")`, it expects a tag such as `<2en>`, as MADLAD does."""
    subwords = [
        *_list_subwords("de", "en"),
        *((character, -20.0) for character in _find_unseen_characters("translate German to English:")),
    ]
    vocab = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *((f"<2{code}>", 0.0) for code in target_codes), *subwords]
    return transformers.T5Tokenizer(vocab=vocab, extra_ids=0)


def _build_bart(_temporary_directory):
    vocab, merges = _train_bpe(ByteLevelBPETokenizer(), 500)
    return transformers.BartTokenizer(vocab=vocab, merges=merges)


def _build_nllb(_temporary_directory):
    """Codes: `deu_Latn`, `eng_Latn`."""
    vocab, merges = _train_bpe(SentencePieceBPETokenizer(), 300)
    return transformers.NllbTokenizer(vocab=vocab, merges=merges)


def _build_mbart(_temporary_directory):
    """Codes: `de_DE`, `en_XX`."""
    vocab = [*((token, 0.0) for token in FAIRSEQ_SPECIALS), *_list_subwords("de", "en")]
    return transformers.MBartTokenizer(vocab=vocab)


def _build_mbart50(_temporary_directory):
    """Codes: `de_DE`, `en_XX`."""
    vocab = [("<unk>", 0.0), ("<s>", 0.0), ("</s>", 0.0), *_list_subwords("de", "en")]
    return transformers.MBart50Tokenizer(vocab=vocab)


def _build_m2m100(temporary_directory):
    """Codes: `de`, `en`."""
    vocab = _write_vocab(
        temporary_directory, [*FAIRSEQ_SPECIALS, *(subword for subword, _ in _list_subwords("de", "en"))]
    )
    return transformers.M2M100Tokenizer(vocab, _write_model(temporary_directory, "de", "en"))


def _build_m2m100_as_published(temporary_directory):
    """Like the published model, it has a BPE model, and its tags are special tokens."""
    model = _train_subword_model("de", "en", kind="bpe")
    processor = sentencepiece.SentencePieceProcessor(model_proto=model)
    Path(temporary_directory, "bpe.model").write_bytes(model)
    vocab = _write_vocab(
        temporary_directory, [*FAIRSEQ_SPECIALS, *map(processor.id_to_piece, range(3, len(processor)))]
    )
    files = vocab, str(Path(temporary_directory, "bpe.model"))
    tags = list(transformers.M2M100Tokenizer(*files).lang_token_to_id)
    return transformers.M2M100Tokenizer(*files, additional_special_tokens=tags)


def _build_marian(temporary_directory, target_codes=()):
    """German to English. With `target_codes` such as `("eng", "fra")`, it expects a tag such as `>>eng<<`."""
    subwords = [subword for language in ("de", "en") for subword, _ in _list_subwords(language)]
    tokens = ["</s>", "<unk>", *subwords, *(f">>{code}<<" for code in target_codes), "<pad>"]
    files = (
        _write_model(temporary_directory, "de"),
        _write_model(temporary_directory, "en"),
        _write_vocab(temporary_directory, tokens),
    )
    return transformers.MarianTokenizer(*files, source_lang="de", target_lang="en")


@cache
def _get_sentences(*languages):
    pairs = generate_synthetic_pairs("train")[:1000]
    return [pair[("de", "en").index(language)] for pair in pairs for language in languages]


def _find_unseen_characters(text):
    return sorted(set(text) - set("".join(_get_sentences("de", "en"))))


@cache
def _train_subword_model(*languages, kind="unigram"):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(_get_sentences(*languages)),
        model_writer=model,
        model_type=kind,
        vocab_size=150 * len(languages),
        hard_vocab_limit=False,
        character_coverage=1.0,
        num_threads=1,
        minloglevel=2,
    )
    return model.getvalue()


def _list_subwords(*languages):
    """Return each subword and its score, without the three special tokens."""
    model = sentencepiece.SentencePieceProcessor(model_proto=_train_subword_model(*languages))
    return [(model.id_to_piece(index), model.get_score(index)) for index in range(3, len(model))]


def _train_bpe(tokenizer, size):
    tokenizer.train_from_iterator(
        _get_sentences("de", "en"), vocab_size=size, special_tokens=FAIRSEQ_SPECIALS, show_progress=False
    )
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"], [tuple(merge) for merge in model["merges"]]


def _write_model(directory, *languages):
    path = Path(directory, "-".join(languages) + ".spm")
    path.write_bytes(_train_subword_model(*languages))
    return str(path)


def _write_vocab(directory, tokens):
    path = Path(directory, "vocab.json")
    path.write_text(json.dumps({token: index for index, token in enumerate(dict.fromkeys(tokens))}))
    return str(path)
