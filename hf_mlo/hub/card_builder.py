"""Builds a `ModelCard` from a model, its tokenizer and its training set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from torch.utils.data import Dataset
from transformers import PreTrainedTokenizerBase
from transformers.trainer_utils import has_length

from hf_mlo.errors import UsageError
from hf_mlo.hub.card_usage import UsageSnippet, get_example_sentence, infer_source_prefix
from hf_mlo.hub.files import get_hub_id
from hf_mlo.hub.model_card import DatasetScores, ModelCard
from hf_mlo.model_wrappers.base import ModelWrapper
from hf_mlo.tokenization.pair import TokenizerPair

type Names = str | Sequence[str] | None


@dataclass(frozen=True)
class CardOptions:
    """The parameters of `create_model_card`: those of `Trainer`, and `source_prefix`.

    Attributes:
        language: The source language, then the target language.
        tasks: Ignored, since the task is translation.
        source_prefix: What the snippet puts before a sentence. By default it is inferred from the training set.
    """

    language: Names = None
    license: str | None = None
    tags: Names = None
    model_name: str | None = None
    finetuned_from: str | None = None
    tasks: Names = None
    dataset_tags: Names = None
    dataset: Names = None
    dataset_args: Names = None
    source_prefix: str | None = None

    def merge(self, other: Self) -> Self:
        """Return a copy in which the values of `other` that are not None take precedence."""
        return replace(self, **{name: value for name, value in vars(other).items() if value is not None})


def build_model_card(
    wrapper: ModelWrapper,
    tokenizer: TokenizerPair | PreTrainedTokenizerBase | None,
    train_dataset: Dataset | None,
    *,
    location: str,
    is_pushed: bool,
    metrics: Mapping[str, Any],
    options: CardOptions,
) -> ModelCard:
    """Return a card without the fields that describe the training method.

    Args:
        tokenizer: The `TokenizerPair`, if that is saved with the model; otherwise the user's tokenizer.
        location: The repository, or the name of the output directory.
        metrics: The logged metrics. Those with the prefix `eval_` become the card's scores.
    """
    usage, tokenizers = _build_usage_snippet(wrapper, tokenizer, train_dataset, options.source_prefix)
    usage = replace(usage, location=location, is_pushed=is_pushed)
    languages = _to_list(options.language)
    if not languages and tokenizers is not None:
        languages = [code for code in (tokenizers.source_lang, tokenizers.target_lang) if code]
    if languages:
        usage = replace(usage, example=get_example_sentence(languages[0]))
    dataset_ids = list(filter(None, map(get_hub_id, _to_list(options.dataset_tags))))
    scores = DatasetScores.from_metrics("Validation", metrics, "eval")
    return ModelCard(
        name=options.model_name or location.rpartition("/")[2],
        architecture=wrapper.model_type,
        parameter_count=wrapper.model.num_parameters(),
        usage=usage,
        base_model=get_hub_id(options.finetuned_from) or get_hub_id(_get_base_model_name(wrapper)),
        is_pretrained=wrapper.is_pretrained,
        languages=languages,
        license=options.license,
        tags=[*_to_list(options.tags), *(getattr(wrapper.model, "model_tags", None) or [])],
        datasets=dataset_ids,
        data=_describe_training_data(options, dataset_ids),
        training_pairs=len(train_dataset) if has_length(train_dataset) else None,  # type: ignore[arg-type]
        scores=[scores] if scores.values else [],
    )


def _build_usage_snippet(
    wrapper: ModelWrapper,
    tokenizer: TokenizerPair | PreTrainedTokenizerBase | None,
    train_dataset: Dataset | None,
    explicit_prefix: str | None,
) -> tuple[UsageSnippet, TokenizerPair | None]:
    """Return the snippet, and the `TokenizerPair` that it follows if there is one."""
    if isinstance(tokenizer, TokenizerPair):
        usage = UsageSnippet.from_model(wrapper, tokenizer.source)
        return usage.apply_prefix_and_tags(tokenizer).apply_saved_settings(tokenizer), tokenizer
    usage = UsageSnippet.from_model(wrapper, tokenizer)
    if tokenizer is None:
        return usage, None
    prefix = infer_source_prefix(tokenizer, train_dataset) if explicit_prefix is None else explicit_prefix
    try:
        tokenizers = TokenizerPair(tokenizer, source_prefix=prefix)
    except UsageError:  # A multilingual tokenizer whose languages have not been set.
        return replace(usage, prefix=prefix), None
    return usage.apply_prefix_and_tags(tokenizers), tokenizers


def _describe_training_data(options: CardOptions, dataset_ids: list[str]) -> str:
    """Name the datasets, omitting local paths. A name that contains a space is treated as a title."""
    description = ", ".join(
        name for name in _to_list(options.dataset) or dataset_ids if " " in name or get_hub_id(name)
    )
    if description and options.dataset_args:
        description += f" ({', '.join(_to_list(options.dataset_args))})"
    return description


def _get_base_model_name(wrapper: ModelWrapper) -> str | None:
    if wrapper.is_adapter:
        for adapter_config in wrapper.model.peft_config.values():
            if adapter_config.base_model_name_or_path:
                return str(adapter_config.base_model_name_or_path)
    return wrapper.model.name_or_path if wrapper.is_pretrained else None


def _to_list(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or [])
