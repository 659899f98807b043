"""The base classes of our architectures: the Transformers interface, and the step-wise decoding that search uses."""

from dataclasses import dataclass, fields
from os import PathLike
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import GenerationMixin, PreTrainedConfig, PreTrainedModel
from transformers import initialization as init
from transformers.modeling_outputs import Seq2SeqLMOutput
from transformers.utils import ModelOutput

from .cpu_kernels import Linear
from .saved_code import remove_stale_code

FORMAT_VERSION = 1
# Transformers renamed this argument and output field, and a saved model may be loaded with either version.
CACHE_NAME = "cache" if any(field.name == "cache" for field in fields(Seq2SeqLMOutput)) else "past_key_values"


@dataclass
class DecoderState:
    """The decoder's state between steps, for our beam search and as the cache of `generate()`.

    A sentence may have several rows (its beams), which are adjacent and share its `source` tensors.

    Attributes:
        source: Tensors `(batch, ...)` that no step changes, such as attention keys.
        rows: Tensors `(batch * beams, ...)` that each step replaces, such as hidden states.
        length: The number of target positions decoded so far.
    """

    source: dict[str, Tensor]
    rows: dict[str, Tensor]
    length: int = 0

    is_compileable = False

    def select(self, rows: Tensor, sentences: Tensor | None = None) -> "DecoderState":
        """Return a state with only the indices `rows`, and only the indices `sentences` if some have finished."""
        source = self.source if sentences is None else _select_rows(self.source, sentences)
        return DecoderState(source, _select_rows(self.rows, rows), self.length)

    def reorder_cache(self, beam_idx: Tensor) -> None:
        self.rows = _select_rows(self.rows, beam_idx)

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self.length


def _select_rows(tensors: dict[str, Tensor], indices: Tensor) -> dict[str, Tensor]:
    return {name: tensor.index_select(0, indices) for name, tensor in tensors.items()}


class TranslationConfig(PreTrainedConfig):
    """Settings common to our architectures.

    Attributes:
        vocab_size: The size of the target vocabulary.
        source_vocab_size: The size of the source vocabulary, or None if both sides use one.
        tie_word_embeddings: Use the target embeddings as the output layer's weights.
        share_source_embeddings: With tying and one vocabulary, use them for the source too.
        freeze_embeddings: Do not train the source and target embeddings, for example if they are word2vec vectors.
        initializer_range: The standard deviation of new embeddings.
    """

    vocab_size: int = 8000
    source_vocab_size: int | None = None
    tie_word_embeddings: bool = False
    share_source_embeddings: bool = True
    freeze_embeddings: bool = False
    initializer_range: float = 0.1
    pad_token_id: int | None = 0
    bos_token_id: int | None = 1
    eos_token_id: int | list[int] | None = 2
    decoder_start_token_id: int | None = 1
    is_encoder_decoder: bool = True
    use_cache: bool = True
    format_version: int = FORMAT_VERSION

    keys_to_ignore_at_inference: ClassVar[list[str]] = [CACHE_NAME]

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        if self.format_version > FORMAT_VERSION:
            raise ValueError(
                f"This model has format version {self.format_version}, and this hf-mlo reads up to {FORMAT_VERSION}. "
                "Upgrade hf-mlo."
            )
        for name, value in vars(self).items():
            if name.endswith(("_size", "_layers", "_heads")) and isinstance(value, int) and value < 1:
                raise ValueError(f"`{name}` must be at least 1; got {value}.")
            if name.endswith("dropout") and not 0 <= value < 1:
                raise ValueError(f"`{name}` is a probability, so it must be at least 0 and below 1; got {value}.")

    def save_pretrained(self, save_directory: str | PathLike[str], *args: Any, **kwargs: Any) -> None:
        with remove_stale_code(save_directory, self):
            super().save_pretrained(save_directory, *args, **kwargs)


class TranslationModel(PreTrainedModel, GenerationMixin):
    """An encoder, a decoder and an output layer. A subclass builds the first two and passes them in.

    Both must have an `embed_tokens` attribute, and these methods:
    - `encoder(input_ids, attention_mask=None, **kwargs)` returns a `ModelOutput` with `last_hidden_state`;
    - `decoder.create_state(encoder_outputs, source_mask)` returns a `DecoderState`;
    - `decoder(ids, state)` reads `(rows, target_len)` ids. It returns `(rows, target_len, output_size)` features,
      the next state, and a tuple of `(rows, heads, target_len, source_len)` attention weights.
    """

    main_input_name = "input_ids"
    # True if `forward` takes a `sampling_mask`, so that word-level sampling needs no pass of its own.
    samples_in_forward = False

    def __init__(
        self, config: TranslationConfig, encoder: Any, decoder: Any, output_size: int, output_bias: bool = True
    ) -> None:
        super().__init__(config)
        self.encoder, self.decoder = encoder, decoder
        encoder.main_input_name = self.main_input_name  # `generate()` reads it from the encoder.
        self.lm_head = Linear(output_size, config.vocab_size, bias=output_bias)
        if config.tie_word_embeddings:
            if output_size != decoder.embed_tokens.embedding_dim:
                raise ValueError(
                    "`tie_word_embeddings` requires the decoder's output size to equal the embedding size; got "
                    f"{output_size} and {decoder.embed_tokens.embedding_dim}. Make them equal, or set it to false."
                )
            self._tied_weights_keys = {"lm_head.weight": "decoder.embed_tokens.weight"}
            if config.share_source_embeddings and config.source_vocab_size is None:
                self._tied_weights_keys["encoder.embed_tokens.weight"] = "decoder.embed_tokens.weight"
        self.post_init()

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        labels: Tensor | None = None,
        encoder_outputs: ModelOutput | None = None,
        sampling_mask: Tensor | None = None,
        cache: DecoderState | None = None,
        past_key_values: DecoderState | None = None,
        use_cache: bool | None = None,
        output_attentions: bool | None = None,
        return_dict: bool | None = None,
        **kwargs: Any,
    ) -> Seq2SeqLMOutput | tuple[Any, ...]:
        """Run the encoder and the decoder, as any Transformers encoder-decoder model does.

        Args:
            attention_mask: `(batch, source_len)`, 1 at real tokens and 0 at padding, which may be on either side.
            labels: `(batch, target_len)`, -100 at padding. Also the source of absent `decoder_input_ids`.
            sampling_mask: `(batch, target_len)`, True where the decoder's input is sampled from its previous output
                distribution instead of taken from `decoder_input_ids`.
        """
        if decoder_input_ids is None:
            if labels is None:
                raise ValueError("Pass `labels` or `decoder_input_ids`, or call `generate()` to translate.")
            decoder_input_ids = self.prepare_decoder_input_ids_from_labels(labels)
        if encoder_outputs is None:
            encoder_outputs = self.encoder(input_ids, attention_mask=attention_mask)
        state = cache or past_key_values or self._create_decoder_state(encoder_outputs, attention_mask)
        sampling_kwargs = {} if sampling_mask is None else {"sampling_mask": sampling_mask, "lm_head": self.lm_head}
        features, state, attentions = self.decoder(decoder_input_ids, state, **sampling_kwargs)
        logits = self.lm_head(features)

        if output_attentions is None:
            output_attentions = self.config.output_attentions
        if use_cache is None:
            use_cache = self.config.use_cache and labels is None
        outputs = Seq2SeqLMOutput(
            loss=None if labels is None else F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten()),
            logits=logits,
            cross_attentions=attentions if output_attentions else None,
            encoder_last_hidden_state=encoder_outputs.last_hidden_state,
            **{CACHE_NAME: state if use_cache else None},
        )
        return outputs.to_tuple() if return_dict is False else outputs

    def start_decoding(self, input_ids: Tensor, attention_mask: Tensor | None) -> DecoderState:
        """Encode the source, and return the initial state for `decode_step`, with one row per sentence."""
        return self._create_decoder_state(self.encoder(input_ids, attention_mask=attention_mask), attention_mask)

    def decode_step(self, tokens: Tensor, state: DecoderState) -> tuple[Tensor, DecoderState]:
        """Feed `(rows,)` tokens to the decoder. Return the `(rows, vocab)` next-token logits and the next state."""
        features, state, _ = self.decoder(tokens[:, None], state)
        return self.lm_head(features[:, 0]), state

    def _create_decoder_state(self, encoder_outputs: ModelOutput, attention_mask: Tensor | None) -> DecoderState:
        return self.decoder.create_state(
            encoder_outputs, make_source_mask(encoder_outputs.last_hidden_state, attention_mask)
        )

    def prepare_decoder_input_ids_from_labels(self, labels: Tensor) -> Tensor:
        shifted = F.pad(labels[:, :-1], (1, 0), value=self.config.decoder_start_token_id)
        return shifted.masked_fill(shifted == -100, self.config.pad_token_id)

    def save_pretrained(self, save_directory: str | PathLike[str], *args: Any, **kwargs: Any) -> None:
        with remove_stale_code(save_directory, self):
            super().save_pretrained(save_directory, *args, **kwargs)

    def get_input_embeddings(self) -> nn.Module:
        return self.encoder.embed_tokens

    def set_input_embeddings(self, embeddings: nn.Module) -> None:
        self.encoder.embed_tokens = embeddings

    def tie_weights(self, *args: Any, **kwargs: Any) -> None:
        """Tie the weights, and apply `freeze_embeddings`.

        Loading makes every weight trainable, and Transformers calls this after both loading and construction.
        """
        super().tie_weights(*args, **kwargs)
        if self.config.freeze_embeddings:
            self.encoder.embed_tokens.requires_grad_(False)
            self.decoder.embed_tokens.requires_grad_(False)

    def resize_token_embeddings(
        self, new_num_tokens: int | None = None, pad_to_multiple_of: int | None = None, mean_resizing: bool = True
    ) -> nn.Module:
        """Resize the joint vocabulary. The inherited method does not resize `decoder.embed_tokens`."""
        if new_num_tokens is not None and self.config.source_vocab_size is not None:
            raise ValueError(
                f"Cannot resize to `new_num_tokens={new_num_tokens}`: this model has a vocabulary for each language."
            )
        resize_arguments = (new_num_tokens, pad_to_multiple_of, mean_resizing)
        self.decoder.embed_tokens = self._get_resized_embeddings(self.decoder.embed_tokens, *resize_arguments)
        is_bias_trainable = self.lm_head.bias is not None and self.lm_head.bias.requires_grad
        embeddings = super().resize_token_embeddings(*resize_arguments)
        if is_bias_trainable:  # The inherited method freezes the bias if the weight is tied to frozen embeddings.
            self.lm_head.bias.requires_grad_(True)
        return embeddings

    @classmethod
    def _supports_default_dynamic_cache(cls) -> bool:
        return False

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Embedding):
            init.normal_(module.weight, std=self.config.initializer_range)
        elif isinstance(module, nn.Linear | nn.RNNBase):
            for parameter in module.parameters(recurse=False):
                (init.xavier_uniform_ if parameter.dim() > 1 else init.zeros_)(parameter)
        else:
            super()._init_weights(module)


def make_source_mask(source: Tensor, attention_mask: Tensor | None) -> Tensor:
    """Return a `(batch, source_len)` mask of the real tokens in the IDs or states `source`: all, without a mask."""
    if attention_mask is None:
        return torch.ones(source.shape[:2], dtype=torch.bool, device=source.device)
    return attention_mask.bool()
