"""The hf-mlo cases of speed.py. Each runs in its own process: `speed_cases.py CASE JSON_KEYWORD_ARGUMENTS`."""

import contextlib
import json
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, override

import torch
from datasets import Dataset
from timing import (
    DECODED_TOKENS,
    NUM_BEAMS,
    SEARCH_BATCHES_PER_TURN,
    WARM_UP_STEPS,
    count_flops,
    iterate_turns,
    measure_seconds,
    read_clock,
    report_measurements,
    wait_for_turn,
)
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import (
    AutoConfig,
    PreTrainedModel,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
)

from hf_mlo import MLOTrainer, MLOTrainingArguments, Translator
from hf_mlo.config.recipes import read_recipe
from hf_mlo.config.settings import resolve_settings
from hf_mlo.data.batching import PairCollator
from hf_mlo.model_wrappers.factory import create_model
from hf_mlo.models.cpu_kernels import disable_fast_paths, linear
from hf_mlo.pipeline.preparation import PreparedRun, prepare_training
from hf_mlo.pipeline.trainer_setup import create_trainer

NO_TERMS = {"word_loss_weight": 0, "sentence_loss_weight": 0}
SEARCH_BATCH_SIZE = 60


def measure_peak_flops(device: str, steps: int, **_: Any) -> None:
    """Report the best rate of a large matrix product, with PyTorch's default kernel or with ours."""
    left, right = torch.randn(2, 2048, 1024, device=device)
    products = (lambda: left @ right.T, lambda: linear(left, right))
    durations = [measure_seconds(product) for _ in iterate_turns(list(range(steps)), 1) for product in products]
    report_measurements(flops_per_second=2 * 2048**2 * 1024 / min(durations))


def save_batches(batch_file: str, corpus: str, device: str, steps: int) -> None:
    """Save the batches of the reference workload for the peers, and report our model's FLOPs on them."""
    trainer = create_trainer(_prepare_run("speed_reference", corpus, device, steps))
    batches = list(islice(trainer.get_train_dataloader(), WARM_UP_STEPS + steps))
    torch.save(batches, batch_file)
    model, counted_batches = trainer.model.cpu().train(), batches[:WARM_UP_STEPS]

    def compute_gradients() -> None:
        for batch in counted_batches:
            trainer.accelerator.backward(trainer.compute_loss(model, batch))

    with disable_fast_paths():
        flops = count_flops(compute_gradients)
    token_count = sum(int((batch["labels"] >= 0).sum()) for batch in counted_batches)
    report_measurements(flops_per_token=flops / token_count, weights=model.num_parameters(exclude_embeddings=True))


def measure_gru_training(flags: dict[str, Any], corpus: str, device: str, steps: int) -> None:
    trainer = create_trainer(_prepare_run("speed_reference", corpus, device, steps, **flags))
    report_measurements(**measure_training(trainer, steps))


def measure_quickstart(thread_count: int | None, device: str, steps: int, **_: Any) -> None:
    torch.set_num_threads(thread_count or torch.get_num_threads())
    run = _prepare_run("quickstart", "synthetic:train", device, steps, mle_pretrain_epochs=0, eval_strategy="no")
    report_measurements(**measure_training(create_trainer(run), steps))


def measure_translation(batch_file: str, corpus: str, device: str, steps: int) -> None:
    """Report the sentences per second of `Translator`, and of validation without and with its loss."""
    run = _prepare_run("speed_reference", corpus, device, steps, per_device_eval_batch_size=SEARCH_BATCH_SIZE)
    trainer, translator = create_trainer(run), Translator(run.model, run.tokenizers)
    settings: dict[str, Any] = {
        "num_beams": NUM_BEAMS,
        "min_new_tokens": DECODED_TOKENS,
        "max_new_tokens": DECODED_TOKENS,
    }
    translator(["Ein Hund läuft."] * SEARCH_BATCH_SIZE, **settings)  # Warm-up.
    timed_batches = torch.load(batch_file)[WARM_UP_STEPS:]
    for _ in timed_batches:  # Skip the turns in which the peers train, so that all searches run in the same turns.
        wait_for_turn()
    durations: dict[str, float] = defaultdict(float)
    for batches in iterate_turns(timed_batches, SEARCH_BATCHES_PER_TURN):
        pairs = [
            {"input_ids": source[mask.bool()].tolist(), "labels": labels[labels >= 0].tolist()}
            for batch in batches
            for source, mask, labels in zip(batch["input_ids"], batch["attention_mask"], batch["labels"], strict=True)
        ]
        pairs.sort(key=lambda pair: -len(pair["input_ids"]))  # The train command sorts a validation set in this way.
        sources = [{"input_ids": pair["input_ids"]} for pair in pairs]
        texts = run.tokenizers.source.batch_decode([pair["input_ids"] for pair in pairs], skip_special_tokens=True)
        durations["translator"] += measure_seconds(partial(translator, texts, batch_size=SEARCH_BATCH_SIZE, **settings))
        durations["validation_search"] += measure_seconds(partial(trainer.predict, sources, **settings))
        durations["validation"] += measure_seconds(partial(trainer.predict, pairs, **settings))
    sentence_count = sum(len(batch["labels"]) for batch in timed_batches)
    report_measurements(**{name: sentence_count / duration for name, duration in durations.items()})


def measure_t5_training(is_upstream: bool, flags: dict[str, Any], corpus: str, device: str, steps: int) -> None:
    run = _prepare_run(
        "t5_multi30k_en_de", corpus, device, steps, validation_file=None, test_file=None, save_strategy="no"
    )
    # Sequential sampling gives both trainers the same batches.
    settings = {"per_device_train_batch_size": 16, "train_sampling_strategy": "sequential"} | flags
    trainer = make_trainer(run.model, run.datasets.train, is_upstream, WARM_UP_STEPS + steps, device, **settings)
    report_measurements(**measure_training(trainer, steps))


def measure_large_vocabulary(is_upstream: bool, flags: dict[str, Any], token_count: int, device: str, **_: Any) -> None:
    """Time the second step, since the optimizer's state exists only after the first."""
    sizes = {"d_model": 512, "encoder_layers": 2, "decoder_layers": 2, "encoder_ffn_dim": 2048, "decoder_ffn_dim": 2048}
    config = AutoConfig.for_model("m2m_100", vocab_size=256_000, pad_token_id=0, **sizes)
    length = 25
    batch_size = token_count // length
    pairs = make_random_pairs(2 * batch_size, length, config.vocab_size)  # Almost all their labels are distinct.
    settings = {"per_device_train_batch_size": batch_size} | flags
    trainer = make_trainer(create_model(config), pairs, is_upstream, max_steps=2, device=device, **settings)
    report_measurements(**measure_training(trainer, steps=1, warm_up_steps=1))


def count_operations(model_type: str, use_fast_paths: bool, **_: Any) -> None:
    """Report the operations, views included, of a cross-entropy step on 30 + 30 tokens, at the default depth."""
    counter = _OperationCounter()

    class CountSecondStep(TrainerCallback):
        @override
        def on_step_begin(
            self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
        ) -> None:
            if state.global_step == 1:
                counter.__enter__()
            elif state.global_step == 2:
                counter.__exit__(None, None, None)

    model = create_model(AutoConfig.for_model(model_type, vocab_size=50, hidden_size=32))
    pairs = make_random_pairs(24, length=30, vocab_size=50)
    trainer = make_trainer(model, pairs, is_upstream=False, max_steps=3, device="cpu", **NO_TERMS)
    trainer.add_callback(CountSecondStep())
    with contextlib.nullcontext() if use_fast_paths else disable_fast_paths():
        trainer.train()
    report_measurements(operations=counter.operation_count)


class _OperationCounter(TorchDispatchMode):
    operation_count = 0

    @override
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.operation_count += 1
        return func(*args, **kwargs or {})


def measure_growth(length: int, vocab_size: int, device: str, **_: Any) -> None:
    """Time the reference GRU with MLO and concept equalization, on batches of 1,024 target tokens."""
    sizes = read_recipe("speed_reference")["config_overrides"]
    model = create_model(AutoConfig.for_model("rnnsearch", vocab_size=vocab_size, **sizes))
    steps, batch_size = 4, 1024 // length
    max_steps = WARM_UP_STEPS + steps
    pairs = make_random_pairs(max_steps * batch_size, length, vocab_size)
    settings = {"per_device_train_batch_size": batch_size, "concept_loss_weight": 1}
    trainer = make_trainer(model, pairs, is_upstream=False, max_steps=max_steps, device=device, **settings)
    report_measurements(**measure_training(trainer, steps))


def _prepare_run(recipe: str, corpus: str, device: str, steps: int, **flags: Any) -> PreparedRun:
    run_flags = {"train_file": corpus, "max_steps": WARM_UP_STEPS + steps, "use_cpu": device == "cpu"}
    return prepare_training(resolve_settings(read_recipe(recipe), run_flags | {"output_dir": "run"} | flags))


def make_trainer(
    model: PreTrainedModel, pairs: Dataset, is_upstream: bool, max_steps: int, device: str, **settings: Any
) -> Seq2SeqTrainer:
    """Return a `Seq2SeqTrainer` if `is_upstream`, and otherwise an `MLOTrainer`."""
    settings |= {"max_steps": max_steps, "use_cpu": device == "cpu", "save_strategy": "no"}
    if is_upstream:
        return Seq2SeqTrainer(model, Seq2SeqTrainingArguments("run", **settings), PairCollator(0), pairs)
    return MLOTrainer(model, MLOTrainingArguments("run", **settings), PairCollator(0), pairs)


def make_random_pairs(count: int, length: int, vocab_size: int) -> Dataset:
    sources, targets = torch.randint(4, vocab_size, (2, count, length), generator=torch.Generator().manual_seed(0))
    return Dataset.from_dict({"input_ids": sources.tolist(), "labels": targets.tolist()})


def measure_training(trainer: Seq2SeqTrainer, steps: int, warm_up_steps: int = WARM_UP_STEPS) -> dict[str, float]:
    """Train with one step in each turn, and time the whole loop from the end of one step to the end of the next."""
    start_times, end_times, token_counts = [], [], []

    class StepTimer(TrainerCallback):
        @override
        def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
            if state.global_step < warm_up_steps:
                return
            end_times.append(read_clock())
            token_counts.append(trainer.batches.tokens_seen if isinstance(trainer, MLOTrainer) else 0)
            if state.global_step < warm_up_steps + steps:
                wait_for_turn()
                start_times.append(read_clock())

    trainer.add_callback(StepTimer())
    trainer.train()
    duration = sum(end - start for start, end in zip(start_times, end_times[1:], strict=True))
    return {"step_seconds": duration / steps, "tokens_per_second": (token_counts[-1] - token_counts[0]) / duration}


CASES: dict[str, Callable[..., None]] = {
    "peak": measure_peak_flops,
    "batches": save_batches,
    "train": measure_gru_training,
    "quickstart": measure_quickstart,
    "translate": measure_translation,
    "t5": measure_t5_training,
    "large_vocabulary": measure_large_vocabulary,
    "operations": count_operations,
    "growth": measure_growth,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        CASES[sys.argv[1]](**json.loads(sys.argv[2]))
