"""A tiny model of each multilingual family, saved with its tokenizer, and helpers to change its vocabulary."""

import json

import torch
from transformers import AutoModelForSeq2SeqLM

from hf_mlo.config.model_arguments import ModelArguments
from hf_mlo.pipeline.model_setup import build_model
from tests.helpers import pretrained_tokenizers
from tests.helpers.models import make_tiny_model, perturb_weights
from tests.helpers.tokenizer_pairs import make_tokenizers

# For each family: the tiny model's name, the tokenizer's family, and the tokenizer's options.
FAMILIES = {
    "t5": ("t5", "t5", {}),
    "flan": ("t5", "t5", {}),
    "bart": ("bart", "bart", {}),
    "marian": ("marian", "marian", {"target_codes": ("eng", "fra")}),
    "nllb": ("m2m_100", "nllb", {}),
    "m2m100": ("m2m_100", "m2m100", {}),
    "m2m100_bpe": ("m2m_100", "m2m100_as_published", {}),
    "mbart": ("mbart", "mbart", {}),
    "mbart50": ("mbart", "mbart50", {}),
    "madlad": ("t5", "t5", {"target_codes": ("en", "fr")}),
}


def save_family_model(name, directory):
    model_name, tokenizer_family, options = FAMILIES[name]
    tokenizer = pretrained_tokenizers.create_tokenizer(tokenizer_family, directory, **options)
    special_ids = {name: getattr(tokenizer, name) for name in ("pad_token_id", "bos_token_id", "eos_token_id")}
    special_ids["decoder_start_token_id"] = special_ids[
        "pad_token_id" if model_name in ("t5", "marian") else "eos_token_id"
    ]
    unused_row_count = 8 if name == "m2m100_bpe" else 0
    vocab_size = pretrained_tokenizers.get_vocabulary_size(tokenizer) + unused_row_count
    model = perturb_weights(make_tiny_model(model_name, vocab_size=vocab_size, **special_ids))
    if name in ("flan", "madlad"):
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
        model.config.scale_decoder_outputs = False
    if name == "marian":  # As in the OPUS-MT models.
        model.get_input_embeddings().weight.data[-1] = 0
        model.generation_config.update(bad_words_ids=[[tokenizer.pad_token_id]], forced_eos_token_id=0)
    model.save_pretrained(directory)
    return directory


def prepare_tokenizers_and_model(base_directory, cache_directory, pairs, languages=("de", "en"), **flags):
    """Return the tokenizers and the model with which a run on `pairs` would start from `base_directory`."""
    tokenizers = make_tokenizers(cache_directory, pairs, languages, model=base_directory, **flags)
    return tokenizers, build_model(ModelArguments(str(base_directory)), tokenizers).eval()


def save_and_reload(model, directory):
    model.save_pretrained(directory)
    return AutoModelForSeq2SeqLM.from_pretrained(directory)


def compute_reference_logits(tokenizers, model, source, target):
    """Return the logit of each token of `target`, under teacher forcing."""
    input_ids = torch.tensor(tokenizers.encode_sources([source]))
    labels = torch.tensor(tokenizers.encode_targets([target]))
    with torch.no_grad():
        return model(input_ids=input_ids, labels=labels).logits.gather(-1, labels[..., None])


def read_beams_and_max_length(directory):
    config = json.loads((directory / "generation_config.json").read_text())
    return config["num_beams"], config["max_length"]
