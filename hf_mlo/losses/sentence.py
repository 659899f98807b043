"""MLO's sentence term (Eqs. 10-14): a negated differentiable BLEU, in the form that `sentence_objective` selects."""

from typing import override

import torch
from torch import Tensor
from torch.nn import functional as F

from hf_mlo.generation.candidates import generate_candidates
from hf_mlo.losses.base import BuiltInTerm
from hf_mlo.losses.batch import TermBatch
from hf_mlo.losses.functional.risk import compute_candidates_bleu
from hf_mlo.losses.functional.sentence import compute_expected_bleu, compute_output_bleu, compute_paper_bleu

# The other objectives, `greedy` and `risk`, run a search and a second forward pass instead.
_STATISTICS_BY_OBJECTIVE = {"expected": ("reference_probs",), "paper": ("best_probs",)}


class SentenceTerm(BuiltInTerm):
    name = "sentence_loss"
    second_stage_only = True
    options = ("risk_num_beams", "sentence_objective", "sentence_loss_per_token", "gumbel_temperature", "gumbel_noise")

    @property
    @override
    def required_statistics(self) -> tuple[str, ...]:  # type: ignore[override]
        return _STATISTICS_BY_OBJECTIVE.get(self.args.sentence_objective, ())

    @property
    @override
    def uses_only_statistics(self) -> bool:  # type: ignore[override]
        return bool(self.required_statistics)

    @override
    def forward(self, batch: TermBatch) -> Tensor:
        losses = -self._compute_bleu(batch)
        if self.args.sentence_loss_per_token:
            # A token's effect on its sentence's BLEU is inversely proportional to the length. This cancels that factor.
            return losses * batch.target_mask.sum(dim=1)
        return losses

    def _compute_bleu(self, batch: TermBatch) -> Tensor:
        objective = self.args.sentence_objective
        if objective == "expected":
            return compute_expected_bleu(batch.statistics.reference_probs, batch.labels)
        if objective == "paper":
            return compute_paper_bleu(batch.statistics.best_tokens, batch.statistics.best_probs, batch.labels)
        if objective == "greedy":
            outputs = _rerun_on_candidates(batch, num_beams=1, required_statistics=("label_probs",))
            return compute_output_bleu(outputs.labels, outputs.statistics.label_probs, batch.labels)
        candidates = _rerun_on_candidates(batch, self.args.risk_num_beams)
        temperature = self.args.gumbel_temperature
        return compute_candidates_bleu(candidates.labels, candidates.log_probs, batch.labels, temperature)

    @override
    def get_active_options(self) -> tuple[str, ...]:
        options = super().get_active_options()
        if self.args.sentence_objective == "risk":
            return options
        return tuple(name for name in options if name != "risk_num_beams")

    @override
    def describe(self, start_note: str = "") -> str:
        objective = self.args.sentence_objective
        beams = f", {self.args.risk_num_beams} beams" if objective == "risk" else ""
        unit = " a token" if self.args.sentence_loss_per_token else ""
        return f"MLO sentence term ({objective}{beams}, weight {self.weight:g}{unit}{start_note})"


@torch.compiler.disable
def _rerun_on_candidates(batch: TermBatch, num_beams: int, required_statistics: tuple[str, ...] = ()) -> TermBatch:
    """Generate `num_beams` candidates for each sentence, and run the model with them as labels to get a gradient."""
    source_inputs = {"input_ids": batch.input_ids, "attention_mask": batch.source_mask.long()}
    inputs = source_inputs | {"labels": batch.labels, "decoder_input_ids": batch.decoder_input_ids}
    is_marker = torch.isin(batch.labels, batch.marker_ids)
    with batch.autocast():
        candidates = generate_candidates(batch.context.wrapper, inputs, is_marker, num_beams)
    decoder_input_ids = F.pad(candidates[:, :-1].clamp(min=0), (1, 0))
    decoder_input_ids[:, 0] = batch.decoder_input_ids[:, 0].repeat_interleave(num_beams)
    repeated_sources = {name: value.repeat_interleave(num_beams, dim=0) for name, value in source_inputs.items()}
    return batch.rerun(required_statistics, **repeated_sources, labels=candidates, decoder_input_ids=decoder_input_ids)
