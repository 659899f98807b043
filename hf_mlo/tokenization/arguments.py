"""The flags that control tokenization."""

from dataclasses import dataclass

from hf_mlo.errors import UsageError
from hf_mlo.utils.options import option

CASINGS = ("keep", "lower", "truecase")
TOKENIZER_TYPES = ("bpe", "word")
# Four special tokens, plus every byte or at least one word.
_MIN_VOCAB_SIZES = {"bpe": 4 + 256, "word": 4 + 1}


@dataclass(frozen=True)
class TokenizerArguments:
    """Which tokenizer to load or train, the preprocessing before it, and the length limits."""

    tokenizer_name: str | None = option(
        None, "A tokenizer's directory or Hub name, to use instead of the model's or a newly trained one."
    )
    use_fast_tokenizer: bool = option(
        True, "Accepted for old command lines: Transformers 5 has one tokenizer class for each model."
    )
    source_prefix: str | None = option(
        None, "Text prepended to every source, such as T5's 'translate English to German: '."
    )
    forced_bos_token: str | None = option(
        None, "The token that starts every translation. Default: the target language's tag, where the model has tags."
    )
    max_source_length: int = option(1024, "A training pair with a longer source is dropped; others are truncated.")
    max_target_length: int = option(128, "A training pair with a longer target is dropped. Also limits translations.")
    max_train_length: int | None = option(
        None, "Drop training pairs with more tokens than this on either side, excluding the end token, tags and prefix."
    )
    preprocessing_num_workers: int | None = option(
        None, "Number of processes that tokenize. Useful with Moses or jieba."
    )
    vocab_size: int = option(8000, "Maximum size of a new joint vocabulary, or of a separate target vocabulary.")
    separate_vocabularies: bool = option(False, "Train a vocabulary for each language, not a joint one.")
    source_vocab_size: int | None = option(None, "Maximum size of a separate source vocabulary. Default: vocab_size.")
    tokenizer_type: str = option(
        "bpe", "The units of a new vocabulary: subwords or whole words.", choices=TOKENIZER_TYPES
    )
    moses_tokenize: bool = option(False, "Split words from punctuation by Moses' rules first, and rejoin the output.")
    casing: str = option("keep", "Keep the case, lowercase, or truecase (with moses_tokenize).", choices=CASINGS)
    segment_chinese: bool = option(False, "Split the Chinese side into words with jieba first, and rejoin the output.")
    add_missing_characters: bool = option(False, "Add the training set's unknown characters to a pretrained tokenizer.")
    add_missing_languages: bool = option(False, "Give a multilingual model a tag for each language that it lacks.")
    related_language: list[str] | None = option(
        None, "The language whose embedding initializes a new tag, as OLD or NEW=OLD. Default: the mean of all tags."
    )
    trim_vocabulary: bool = option(
        False, "Keep only the tokens of the training and validation sets, and enough others to encode any text."
    )

    def __post_init__(self) -> None:
        for name, choices in (("tokenizer_type", TOKENIZER_TYPES), ("casing", CASINGS)):
            if getattr(self, name) not in choices:
                raise UsageError(f"`{name}` must be one of {', '.join(choices)}; got {getattr(self, name)!r}.")
        for name in ("max_source_length", "max_target_length", "max_train_length", "preprocessing_num_workers"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise UsageError(f"`{name}` must be 1 or more; got {value}. Omit it to use the default.")
        min_size = _MIN_VOCAB_SIZES[self.tokenizer_type]
        for name in ("vocab_size", "source_vocab_size"):
            if (value := getattr(self, name)) is not None and value < min_size:
                raise UsageError(
                    f"`{name}` must be at least {min_size} for a {self.tokenizer_type} vocabulary, to hold its initial "
                    f"tokens; got {value}. 8000 suits a small corpus."
                )
        if self.source_vocab_size is not None and not self.separate_vocabularies:
            raise UsageError(
                f"`source_vocab_size` is {self.source_vocab_size}, but both languages share one vocabulary. "
                "Add `--separate_vocabularies`, or set `vocab_size` alone."
            )
        if self.casing == "truecase" and not self.moses_tokenize:
            raise UsageError("`--casing truecase` works on Moses' tokens. Add `--moses_tokenize`.")
