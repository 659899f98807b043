"""Random logits over a tiny vocabulary, and their token statistics."""

import torch
from torch.nn.utils.rnn import pad_sequence

from hf_mlo.model_wrappers.logits.layout import build_target_layout
from hf_mlo.model_wrappers.logits.token_statistics import StatisticsRequest, compute_token_statistics

VOCAB_SIZE = 4  # Small enough that n-grams repeat and match.


def pad_rows(rows):
    return pad_sequence([torch.tensor(row, dtype=torch.long) for row in rows], batch_first=True, padding_value=-100)


def make_random_logits(labels, seed):
    torch.manual_seed(seed)
    return (2 * torch.randn(*labels.shape, VOCAB_SIZE)).requires_grad_()


def compute_statistics(logits, labels, chunk_size=1000, **request_fields):
    layout = build_target_layout(labels, chunk_size, labels.device)
    return compute_token_statistics(logits, torch.nn.Identity(), labels, layout, StatisticsRequest(**request_fields))
