"""Loss terms that use only the documented interface."""

import torch
from torch import nn

from hf_mlo import LossTerm


class Confidence(LossTerm):
    name = "confidence"

    def forward(self, batch):
        q = batch.logits.softmax(-1)
        return (q.square().sum(-1) * (batch.labels >= 0)).sum(-1)


class Bridge(LossTerm):
    """Reads all the states and embeddings, and has a matrix, a vector, a scalar and a buffer."""

    name = "bridge"

    def build(self, model, sizes):
        self.layer = nn.Linear(sizes.encoder + sizes.decoder, sizes.embedding)
        self.scale = nn.Parameter(torch.tensor(0.5))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, batch):
        self.calls += self.training
        source = (batch.encoder_states * batch.source_mask[..., None]).sum(1)
        target = (batch.decoder_states * batch.target_mask[..., None]).sum(1)
        expected = batch.target_embeddings[batch.labels[:, 0]] + batch.source_embeddings[batch.input_ids[:, 0]]
        return self.scale * (self.layer(torch.cat([source, target], -1)) - expected).norm(dim=-1)


class LateBridge(Bridge):
    name = "late_bridge"
    second_stage_only = True


class Rerun(LossTerm):
    name = "rerun"

    def forward(self, batch):
        second_pass = batch.rerun(input_ids=batch.input_ids.masked_fill(batch.input_ids > 12, 3))
        return (batch.log_probs - second_pass.log_probs).square().sum(1)


class SecondCrossEntropy(LossTerm):
    name = "again"

    def forward(self, batch):
        return -batch.log_probs.sum(1)


def create_user_terms():
    return [Confidence(weight=2.0), Bridge(weight=0.3), Rerun(weight=0.5)]
