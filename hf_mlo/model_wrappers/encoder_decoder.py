"""The `ModelWrapper` for encoder-decoder models: ours, and any with the standard Transformers interface."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, override

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import Cache, GenerationConfig
from transformers.utils import ModelOutput

from hf_mlo.errors import UsageError
from hf_mlo.model_wrappers.base import DecodingState, ForwardOutput, ModelWrapper


@dataclass
class _TransformersState:
    """The `DecodingState` of a model that has no `decode_step` method.

    Attributes:
        encoder_outputs: An instance of the class that the model's encoder returns, and its `forward` expects.
        prefix: `(rows, length)`, the decoder inputs so far.
        caches: By the name of their field in the model's output. Empty if the model has no cache.
    """

    encoder_outputs: ModelOutput
    attention_mask: Tensor
    prefix: Tensor
    caches: dict[str, Cache]

    def select(self, rows: Tensor, sentences: Tensor | None = None) -> "_TransformersState":
        # If beams are only reordered within their sentences, the tensors that come from the source stay valid.
        is_source_unchanged = sentences is None and len(rows) == len(self.prefix)
        if is_source_unchanged:
            for cache in self.caches.values():
                getattr(cache, "self_attention_cache", cache).reorder_cache(rows)
            return replace(self, prefix=self.prefix[rows])
        for cache in self.caches.values():
            cache.reorder_cache(rows)
        encoder_outputs = type(self.encoder_outputs)(last_hidden_state=self.encoder_outputs.last_hidden_state[rows])
        return _TransformersState(encoder_outputs, self.attention_mask[rows], self.prefix[rows], self.caches)


class EncoderDecoderWrapper(ModelWrapper):
    """Passes the source to the model's encoder, and the shifted target to its decoder."""

    @property
    @override
    def target_embeddings(self) -> Tensor:
        decoder = self.model.get_decoder()
        layer = decoder.embed_tokens if hasattr(decoder, "embed_tokens") else decoder.get_input_embeddings()
        return layer.weight

    @override
    def shift_labels(self, labels: Tensor) -> Tensor:
        if hasattr(self.model, "prepare_decoder_input_ids_from_labels"):
            # FSMT overwrites the padding of its argument, so it gets a copy.
            return self.model.prepare_decoder_input_ids_from_labels(labels=labels.clone())
        config = self.model.config
        if getattr(config, "decoder_start_token_id", None) is None or getattr(config, "pad_token_id", None) is None:
            raise UsageError("Set `decoder_start_token_id` and `pad_token_id` in the model's config.")
        shifted_labels = F.pad(labels[:, :-1], (1, 0), value=config.decoder_start_token_id)
        return shifted_labels.masked_fill(shifted_labels < 0, config.pad_token_id)

    @override
    def run_model(self, batch: Mapping[str, Any]) -> ModelOutput:
        return self.model(**self.add_decoder_inputs(batch))

    @override
    def compute_features(self, inputs: Mapping[str, Any]) -> ForwardOutput:
        if self.head.is_split:
            return self._run_up_to_head(inputs)
        outputs = self._run_without_loss(inputs)
        return ForwardOutput(outputs.logits, outputs.encoder_last_hidden_state)

    @override
    @torch.compiler.disable
    def compute_decoder_states(self, inputs: Mapping[str, Any]) -> Tensor:
        if not self.head.input_size:
            raise UsageError(f"A {self.model_type} model does not expose its decoder states.")
        return self._run_up_to_head(inputs).features

    @override
    def compute_cross_attentions(self, input_ids: Tensor, decoder_input_ids: Tensor) -> Sequence[Tensor]:
        outputs = self.model(input_ids=input_ids, decoder_input_ids=decoder_input_ids, output_attentions=True)
        if not outputs.cross_attentions or outputs.cross_attentions[0] is None:
            raise UsageError(f"A {self.model_type} model does not return its attention weights.")
        return outputs.cross_attentions

    @override
    def start_decoding(self, input_ids: Tensor, attention_mask: Tensor | None) -> DecodingState:
        if hasattr(self.model, "decode_step"):  # Our architectures implement `StepDecoder` themselves.
            return self.model.start_decoding(input_ids, attention_mask)
        if attention_mask is None:
            attention_mask = torch.ones_like(input_ids)
        encoder_outputs = self.model.get_encoder()(input_ids=input_ids, attention_mask=attention_mask)
        return _TransformersState(encoder_outputs, attention_mask, prefix=input_ids[:, :0], caches={})

    @override
    def decode_step(self, tokens: Tensor, state: DecodingState) -> tuple[Tensor, DecodingState]:
        if not isinstance(state, _TransformersState):
            return self.model.decode_step(tokens, state)
        prefix = torch.cat([state.prefix, tokens[:, None]], dim=1)
        outputs = self.model(
            encoder_outputs=state.encoder_outputs,
            attention_mask=state.attention_mask,
            decoder_input_ids=prefix[:, -1:] if state.caches else prefix,
            use_cache=True,
            **state.caches,
        )
        caches = {name: value for name, value in outputs.items() if hasattr(value, "reorder_cache")}
        return outputs.logits[:, -1], replace(state, prefix=prefix, caches=caches)

    @override
    def generate_with_transformers(
        self, input_ids: Tensor, attention_mask: Tensor | None, config: GenerationConfig
    ) -> tuple[Tensor, ModelOutput]:
        # `generate()` fills the unset fields of `config` from the model's generation config. Replacing that config in
        # a shallow copy, which shares the weights, prevents this without modifying the model.
        model = copy.copy(self.model)
        model.generation_config = config
        outputs = model.generate(input_ids=input_ids, attention_mask=attention_mask, generation_config=config)
        return outputs.sequences[:, 1:], outputs

    @override
    def resolve_start_token(self) -> None:
        # Training reads the token from the model's config, and search from its generation config. T5Gemma sets it in
        # neither, and starts from `<bos>`.
        configs = self.model.config, self.generation_config
        declared_ids = [getattr(config, "decoder_start_token_id", None) for config in configs]
        candidate_ids = [*declared_ids, self.generation_config.bos_token_id]
        default_id = next((token_id for token_id in candidate_ids if token_id is not None), None)
        if default_id is None:
            raise UsageError("The model has no `decoder_start_token_id`. Set it with --config_overrides.")
        for config, declared_id in zip(configs, declared_ids, strict=True):
            config.decoder_start_token_id = default_id if declared_id is None else declared_id

    @override
    def find_zero_start_token(self) -> int | None:
        start_id = getattr(self.model.config, "decoder_start_token_id", None)
        if start_id is None or start_id != self.model.config.pad_token_id or self.target_embeddings[start_id].any():
            return None
        return start_id

    @property
    @override
    def export_config_name(self) -> str:
        # CTranslate2's Marian converter drops the last row and starts from a zero embedding, which is correct only for
        # unmodified OPUS-MT models. Its BART converter handles the same network without those assumptions.
        return type(self.model.config).__name__.replace("Marian", "Bart")

    @override
    def prepare_config_for_export(self) -> int:
        config, encoder = self.model.config, self.model.get_encoder()
        # The converters of the BART family read these fields, which Transformers ignores and does not always write.
        config.normalize_before = hasattr(encoder, "layer_norm")
        config.normalize_embedding = hasattr(encoder, "layernorm_embedding")
        config.decoder_start_token_id = self.generation_config.decoder_start_token_id
        return config.decoder_start_token_id

    @override
    def _run_probe(self, token_ids: Tensor) -> tuple[Tensor, Tensor]:
        inputs = {"input_ids": token_ids, "attention_mask": torch.ones_like(token_ids), "decoder_input_ids": token_ids}
        outputs = self._run_without_loss(inputs)
        return outputs.logits, outputs.encoder_last_hidden_state

    def _run_up_to_head(self, inputs: Mapping[str, Any]) -> ForwardOutput:
        with self.head.capture_inputs() as head_inputs:
            outputs = self._run_without_loss(inputs)
        return ForwardOutput(head_inputs[0], outputs.encoder_last_hidden_state)

    def _run_without_loss(self, inputs: Mapping[str, Any]) -> ModelOutput:
        return self.model(**{name: value for name, value in inputs.items() if name != "labels"}, use_cache=False)
