"""The peers' cases of speed.py: their GRU models, at the sizes of speed_reference.yaml, on the same batches as hf-mlo.

Only their model code is timed, without their data pipelines or logging. They pin old libraries, so they run in a
separate environment, which docs/performance.md describes.
"""

import sys
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from timing import (
    DECODED_TOKENS,
    NUM_BEAMS,
    SEARCH_BATCHES_PER_TURN,
    WARM_UP_STEPS,
    count_flops,
    iterate_turns,
    measure_seconds,
    report_measurements,
)
from torch import Tensor, nn
from torch.nn import functional as F

VOCAB_SIZE, EMBEDDING_SIZE, HIDDEN_SIZE, DROPOUT = 8000, 256, 512, 0.3
PAD_ID, START_ID, END_ID, UNKNOWN_ID = range(4)

# The network, a function from sources and decoder inputs to logits, and the beam search function if it is timed.
Peer = tuple[nn.Module, Callable[[Tensor, Tensor], Tensor], Callable[[Tensor], Any] | None]


def build_joeynmt() -> Peer:
    from joeynmt import decoders, embeddings, encoders, model, search

    dropout_rates = {"dropout": DROPOUT, "emb_dropout": DROPOUT}
    encoder = encoders.RecurrentEncoder(
        hidden_size=HIDDEN_SIZE // 2, emb_size=EMBEDDING_SIZE, num_layers=2, **dropout_rates
    )
    decoder = decoders.RecurrentDecoder(
        emb_size=EMBEDDING_SIZE,
        hidden_size=HIDDEN_SIZE,
        encoder=encoder,
        vocab_size=VOCAB_SIZE,
        hidden_dropout=DROPOUT,
        **dropout_rates,
    )
    embedding_layers = [
        embeddings.Embeddings(EMBEDDING_SIZE, vocab_size=VOCAB_SIZE, padding_idx=PAD_ID) for _ in ("source", "target")
    ]
    special_ids = {
        "pad_index": PAD_ID,
        "bos_index": START_ID,
        "eos_index": END_ID,
        "unk_index": UNKNOWN_ID,
        "sep_index": None,
    }
    vocabulary = SimpleNamespace(**special_ids, specials=[], lang_tags=[])
    network = model.Model(encoder, decoder, *embedding_layers, vocabulary, vocabulary)

    def encode_source(source: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        is_real = source != PAD_ID
        encoder_states, final_state = encoder(network.src_embed(source), is_real.sum(dim=1), is_real[:, None])
        return encoder_states, final_state, is_real[:, None]

    def compute_logits(source: Tensor, inputs: Tensor) -> Tensor:
        return decoder(network.trg_embed(inputs), *encode_source(source), inputs.size(1))[0]

    def translate(source: Tensor) -> Any:
        return search.beam_search(
            network, NUM_BEAMS, *encode_source(source), DECODED_TOKENS, 1.0, min_output_length=DECODED_TOKENS
        )

    return network, compute_logits, translate


def build_opennmt() -> Peer:
    from onmt.decoders.decoder import InputFeedRNNDecoder
    from onmt.encoders.rnn_encoder import RNNEncoder
    from onmt.modules import Embeddings

    def create_embeddings() -> nn.Module:
        return Embeddings(EMBEDDING_SIZE, VOCAB_SIZE, PAD_ID, dropout=DROPOUT)

    encoder = RNNEncoder(
        "GRU", True, num_layers=2, hidden_size=HIDDEN_SIZE, dropout=DROPOUT, embeddings=create_embeddings()
    )
    decoder = InputFeedRNNDecoder(
        "GRU", True, 1, HIDDEN_SIZE, attn_type="mlp", dropout=DROPOUT, embeddings=create_embeddings()
    )
    generator = nn.Linear(HIDDEN_SIZE, VOCAB_SIZE)

    def compute_logits(source: Tensor, inputs: Tensor) -> Tensor:
        lengths = (source != PAD_ID).sum(dim=1)
        encoder_states, final_states, _ = encoder(source[..., None], lengths)
        decoder.init_state(source, encoder_states, final_states[-2:])
        return generator(decoder(inputs[..., None], encoder_states, lengths)[0])

    return nn.ModuleList([encoder, decoder, generator]), compute_logits, None


def main(name: str, batch_file: str, device: str) -> None:
    network, compute_logits, translate = {"joeynmt": build_joeynmt, "opennmt": build_opennmt}[name]()
    optimizer = torch.optim.Adam(network.to(device).parameters(), fused=True)
    batches = []
    for batch in torch.load(batch_file, map_location=device):
        # The peers pack their sources, which requires them to be sorted by length.
        longest_first = batch["attention_mask"].sum(dim=1).argsort(descending=True)
        batches.append((batch["input_ids"][longest_first], batch["labels"][longest_first]))
    warm_up_batches, timed_batches = batches[:WARM_UP_STEPS], batches[WARM_UP_STEPS:]

    def train(batches: list[tuple[Tensor, Tensor]]) -> None:
        for source, labels in batches:
            inputs = F.pad(labels.clamp(min=PAD_ID), (1, -1), value=START_ID)
            F.cross_entropy(compute_logits(source, inputs).flatten(0, 1), labels.flatten()).backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()

    def count_tokens(batches: list[tuple[Tensor, Tensor]]) -> int:
        return sum(int((labels >= 0).sum()) for _, labels in batches)

    embedding_weight_count = sum(
        module.weight.numel() for module in network.modules() if isinstance(module, nn.Embedding)
    )
    measurements = {
        "weights": sum(weight.numel() for weight in network.parameters()) - embedding_weight_count,
        "flops_per_token": count_flops(lambda: train(warm_up_batches)) / count_tokens(warm_up_batches),
        "tokens_per_second": count_tokens(timed_batches)
        / sum(measure_seconds(partial(train, turn)) for turn in iterate_turns(timed_batches, 1)),
    }
    if translate is not None:
        network.eval()
        with torch.no_grad():
            translate(warm_up_batches[0][0])
            sources = (source for turn in iterate_turns(timed_batches, SEARCH_BATCHES_PER_TURN) for source, _ in turn)
            duration = sum(measure_seconds(partial(translate, source)) for source in sources)
        measurements["sentences_per_second"] = sum(len(source) for source, _ in timed_batches) / duration
    report_measurements(**measurements)


if __name__ == "__main__":
    main(*sys.argv[1:])
