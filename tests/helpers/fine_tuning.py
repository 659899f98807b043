"""Tiny saved models of each Transformers family, and short runs that start from them."""

from tests.helpers.models import make_tiny_model
from tests.helpers.pretrained_tokenizers import create_tokenizer, get_vocabulary_size
from tests.helpers.runs import make_run_flags, run_train

# By tokenizer name: (model name, source language, target language, target tag, index of the tag in the decoder inputs).
FAMILIES = {
    "t5": ("t5", "de", "en", None, None),
    "marian": ("marian", "de", "en", None, None),
    "bart": ("bart", "de", "en", None, None),
    "mbart": ("mbart", "de_DE", "en_XX", "en_XX", 0),
    "mbart50": ("mbart", "de_DE", "en_XX", "en_XX", 1),
    "m2m100": ("m2m_100", "de", "en", "__en__", 1),
    "nllb": ("m2m_100", "deu_Latn", "eng_Latn", "eng_Latn", 1),
}


def save_family(family, directory, **options):
    """Save a tiny random model of `family` and its tokenizer in `directory`, and return the tokenizer."""
    tokenizer = create_tokenizer(family, directory, **options)
    special_ids = {name: getattr(tokenizer, name) for name in ("pad_token_id", "bos_token_id", "eos_token_id")}
    start_token_name = "pad_token_id" if family in ("t5", "marian") else "eos_token_id"
    special_ids["decoder_start_token_id"] = special_ids[start_token_name]
    if family in ("marian", "bart", "mbart", "mbart50"):
        special_ids["forced_eos_token_id"] = special_ids["eos_token_id"]
    vocab_size = get_vocabulary_size(tokenizer)
    make_tiny_model(FAMILIES[family][0], vocab_size=vocab_size, **special_ids).save_pretrained(directory)
    return tokenizer


def make_fine_tuning_flags(corpus, model, output_dir, **overrides):
    files = {f"{split}_file": f"{corpus / split}.de,{corpus / split}.en" for split in ("train", "test")}
    settings = {"model_name_or_path": model, "architecture": None, "config_overrides": None, "validation_file": None}
    settings |= {"mle_pretrain_epochs": 0, "max_steps": 2, "save_strategy": "no", "teacher_forcing_probability": 0}
    return make_run_flags(corpus, output_dir, **files | settings | overrides)


def run_fine_tuning(corpus, model, output_dir, **overrides):
    return run_train(*make_fine_tuning_flags(corpus, model, output_dir, **overrides))
