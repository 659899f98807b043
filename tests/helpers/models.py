"""Tiny random models of each architecture, and batches for them. Ids 0, 1 and 2 are padding, start and end."""

import torch
from transformers import AutoConfig, AutoModelForSeq2SeqLM

import hf_mlo.models  # noqa: F401  (registers our architectures)

VOCAB_SIZE = 24
PAD_ID, START_ID, END_ID = 0, 1, 2

_GRU_CONFIG = {"embedding_size": 8, "hidden_size": 12, "dropout": 0.0, "initializer_range": 1.0}
_BART_CONFIG = {
    "d_model": 16,
    "encoder_layers": 1,
    "decoder_layers": 2,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 16,
    "decoder_ffn_dim": 16,
    "max_position_embeddings": 64,
    "dropout": 0.0,
    "attention_dropout": 0.0,
    "encoder_layerdrop": 0.0,
    "decoder_layerdrop": 0.0,
    "init_std": 0.3,
}
# By name: (model type, config values).
HF_MLO_MODELS = {
    "rnnsearch": ("rnnsearch", _GRU_CONFIG),
    "rnnsearch-conditional": (
        "rnnsearch",
        _GRU_CONFIG
        | {"conditional_gru": True, "decoder_layers": 2, "encoder_hidden_size": 5, "tie_word_embeddings": True},
    ),
    # In training mode, batch normalization makes a batch's sentences interdependent; `batch_norm_weight=0` disables it.
    "lstm": ("lstm", _GRU_CONFIG | {"num_layers": 3, "batch_norm_weight": 0.5}),
    "dtmt": (
        "dtmt",
        _GRU_CONFIG | {"transition_depth": 1, "attention_heads": 3, "candidate_dropout": 0.0, "initializer_range": 0.5},
    ),
    "evolved_transformer": (
        "evolved_transformer",
        {"hidden_size": 16, "encoder_layers": 1, "decoder_layers": 2, "attention_heads": 2}
        | {"dropout": 0.0, "attention_dropout": 0.0, "tie_word_embeddings": False},
    ),
}
UPSTREAM_MODELS = {
    "t5": ("t5", {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 2, "num_heads": 2, "dropout_rate": 0.0}),
    "marian": ("marian", _BART_CONFIG | {"forced_eos_token_id": END_ID}),
    "bart": ("bart", _BART_CONFIG),
    "mbart": ("mbart", _BART_CONFIG),
    "m2m_100": ("m2m_100", _BART_CONFIG),
}
ALL_MODELS = HF_MLO_MODELS | UPSTREAM_MODELS
# `config_overrides` for each `--architecture`.
TINY_SIZES = {name: settings for name, (model_type, settings) in HF_MLO_MODELS.items() if name == model_type}
TINY_SIZES["transformer"] = _BART_CONFIG


def make_tiny_model(name="rnnsearch", seed=0, **overrides):
    model_type, settings = ALL_MODELS[name]
    special_ids = {
        "pad_token_id": PAD_ID,
        "bos_token_id": START_ID,
        "eos_token_id": END_ID,
        "decoder_start_token_id": START_ID,
    }
    torch.manual_seed(seed)
    config = AutoConfig.for_model(model_type, **{"vocab_size": VOCAB_SIZE} | special_ids | settings | overrides)
    model = AutoModelForSeq2SeqLM.from_config(config)
    if hasattr(model, "final_logits_bias"):
        model.final_logits_bias.normal_()
    return model.eval()


def make_random_pairs(count, seed=0, max_length=7, vocab_size=VOCAB_SIZE):
    generator = torch.Generator().manual_seed(seed)

    def make_sentence():
        length = int(torch.randint(0, max_length, (), generator=generator))
        return [*torch.randint(3, vocab_size, (length,), generator=generator).tolist(), END_ID]

    return [{"input_ids": make_sentence(), "labels": make_sentence()} for _ in range(count)]


def collate_pairs(pairs):
    def pad_column(key, value):
        rows = [torch.tensor(pair[key]) for pair in pairs]
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=value)

    input_ids = pad_column("input_ids", PAD_ID)
    return {
        "input_ids": input_ids,
        "attention_mask": (input_ids != PAD_ID).long(),
        "labels": pad_column("labels", -100),
    }


def make_random_batch(count=5, seed=0, **kwargs):
    return collate_pairs(make_random_pairs(count, seed, **kwargs))


def get_source_inputs(batch):
    return {"input_ids": batch["input_ids"], "attention_mask": batch["attention_mask"]}


def perturb_weights(model):
    """Add noise to every parameter, so that an initial bias of 0 or scale of 1 cannot hide a bug."""
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.1 * torch.randn_like(weight))
    return model


def count_weights(*modules):
    return sum(weight.numel() for module in modules for weight in module.parameters())


def make_full_size_model(model_type, **settings):
    """Build a model with its default sizes on the meta device, which allocates no memory."""
    with torch.device("meta"):
        return AutoModelForSeq2SeqLM.from_config(AutoConfig.for_model(model_type, **settings))
