"""The tokenizers and the model of a run: loaded or new, and fitted to each other."""

from dataclasses import replace

import torch
from datasets import Dataset
from transformers import PreTrainedModel

from hf_mlo.config.architectures import ARCHITECTURES, check_overrides
from hf_mlo.config.model_arguments import ModelArguments
from hf_mlo.data.arguments import DataArguments
from hf_mlo.data.text_sets import Splits
from hf_mlo.errors import UsageError
from hf_mlo.model_wrappers.factory import create_model, wrap_model
from hf_mlo.model_wrappers.loading import load_config, load_model, set_target_start_tokens
from hf_mlo.model_wrappers.vocabulary import check_trainable_vocabulary, fit_vocabulary
from hf_mlo.model_wrappers.word_vectors import load_word_vectors
from hf_mlo.pipeline.run_state.compatibility import Compatibility
from hf_mlo.pipeline.run_state.legacy_format import resize_embeddings_as_format_1
from hf_mlo.tokenization.arguments import TokenizerArguments
from hf_mlo.tokenization.building import build_tokenizers
from hf_mlo.tokenization.pair import TokenizerPair


def build_run_tokenizers(
    args: TokenizerArguments,
    data_args: DataArguments,
    model_args: ModelArguments,
    splits: Splits,
    compatibility: Compatibility,
) -> TokenizerPair:
    if compatibility.saved_tokenizer_directory is not None:
        args = replace(args, tokenizer_name=str(compatibility.saved_tokenizer_directory), add_missing_characters=False)
    tokenizers = build_tokenizers(
        args,
        source_lang=str(data_args.source_lang),
        target_lang=str(data_args.target_lang),
        keep_placeholders=data_args.keep_placeholders,
        model_name_or_path=model_args.model_name_or_path,
        train=splits.train,
        validation=splits.validation,
        other_pairs=[text_set.languages for text_set in splits.get_sets("train")],
        whole_words=compatibility.whole_words,
        **model_args.hub_kwargs,
    )
    if splits.train is not None:
        check_trainable_vocabulary(tokenizers.source)
    return tokenizers


def build_model(args: ModelArguments, tokenizers: TokenizerPair, use_legacy_resize: bool = False) -> PreTrainedModel:
    """Create or load the model, with embeddings for `tokenizers`. New weights come from the global random state."""
    model = _create_new_model(args, tokenizers) if args.architecture else _load_saved_model(args)
    if use_legacy_resize:
        resize_embeddings_as_format_1(model, tokenizers.source_vocab_size)
    elif not args.architecture:
        fit_vocabulary(model, tokenizers.source_vocab_size, tokenizers.id_mapping)
    set_target_start_tokens(model, tokenizers)
    wrap_model(model).resolve_start_token()
    return model


def initialize_word_vectors(
    args: ModelArguments,
    model: PreTrainedModel,
    tokenizers: TokenizerPair,
    encoded_pairs: Dataset,
    seed: int,
    pair_limit: int | None = None,
) -> None:
    """Initialize the embeddings of a new model as `--word_vectors` specifies, if it is set."""
    if args.word_vectors and args.architecture:
        files = args.resolve_word_vector_files(str(tokenizers.source_lang), str(tokenizers.target_lang))
        if pair_limit is not None and pair_limit < len(encoded_pairs):
            encoded_pairs = encoded_pairs.take(pair_limit)
        load_word_vectors(wrap_model(model), tokenizers, files, encoded_pairs, seed)


def _create_new_model(args: ModelArguments, tokenizers: TokenizerPair) -> PreTrainedModel:
    try:
        return create_model(ARCHITECTURES[str(args.architecture)].create_config(tokenizers, args.overrides))
    except UsageError:
        raise
    except (ValueError, TypeError) as error:
        raise UsageError(f"`config_overrides` do not make a valid {args.architecture}: {error}") from error


def _load_saved_model(args: ModelArguments) -> PreTrainedModel:
    name, load_kwargs = str(args.model_name_or_path), args.hub_kwargs
    if args.config_name or args.overrides:
        config = load_config(args.config_name or name, **args.hub_kwargs)
        check_overrides(config, args.overrides)
        config.update(args.overrides)
        load_kwargs |= {"config": config}
    # Weights that are stored in half precision would otherwise be trained in it, and small updates would vanish.
    return load_model(name, dtype=torch.float32, **load_kwargs)
