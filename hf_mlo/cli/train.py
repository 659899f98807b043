"""`hf-mlo train` and `run_translation.py`."""

import sys
import textwrap
from collections.abc import Sequence

from hf_mlo.config.recipes import list_bundled_recipes, read_recipe
from hf_mlo.utils.launcher_threads import undo_launcher_thread_limit
from hf_mlo.utils.progress_bars import disable_model_progress_bars

HELP = """\
usage: hf-mlo train [RECIPE] [--flag value ...]

Train, validate and test a translation model. RECIPE is a YAML or JSON file, or a bundled name; flags override it.
The same command resumes a run that was stopped.

  hf-mlo train quickstart
  hf-mlo train scratch_fast --source_lang de --target_lang en --train_file data/train --validation_file data/dev

data:
  --source_lang L, --target_lang L
  --train_file CORPUS, --validation_file CORPUS, --test_file [NAME=]CORPUS ...
                               a file with both languages, a prefix, a path with {lang}, or SOURCE,TARGET
                               each takes several, as [NAME=]CORPUS[,weight=X,source_lang=L,target_lang=L] ...
  --validation_holdout N, --test_holdout N      hold these sets out of the training corpus
  --dataset_name NAME          a dataset on the Hub or in a directory
model:
  --model_name_or_path MODEL   fine-tune a saved model, or
  --architecture NAME          start from scratch: rnnsearch, lstm, transformer, dtmt or evolved_transformer
  --config_overrides a=1,b=2   sizes and other config fields
  --vocab_size N               the vocabulary size of a new tokenizer (8000)
  --add_missing_languages, --add_missing_characters, --trim_vocabulary      change a saved model's vocabulary
objectives:
  --word_loss_weight X (0.8), --sentence_loss_weight X (150), --concept_loss_weight X (0)      0 turns a term off
  --sentence_objective {expected,greedy,paper,risk}, --gumbel_temperature X (1), --risk_num_beams N (4)
  --scheduled_sampling {none,word,sentence}
  --loss_terms FILE.py:CLASS[,weight=X,...] ...       your own terms
  --mle_pretrain_epochs N, --mlo_learning_rate X      when MLO and sampling start, and at what rate
run:
  --output_dir DIRECTORY, --overwrite_output_dir, --push_to_hub
  --num_train_epochs N, --learning_rate X, --per_device_train_batch_size N, --max_tokens_per_batch N
  --optim muon, --subword_dropout X
  --num_beams N, --choose_length_penalty, --metrics NAME|FILE.py:FUNCTION ...      the first selects the model
  --score_before false         do not test the model that fine-tuning starts from

--help_all lists every flag, those of Seq2SeqTrainingArguments included.

bundled recipes:
"""


def main(argv: Sequence[str]) -> int:
    if not argv or {"-h", "--help"} & set(argv):
        listing = textwrap.fill(", ".join(list_bundled_recipes()), 118, initial_indent="  ", subsequent_indent="  ")
        print(HELP + listing, file=sys.stdout if argv else sys.stderr)
        return 0 if argv else 2
    recipe_name = None if argv[0].startswith("-") else argv[0]
    if recipe_name is not None:
        read_recipe(recipe_name)  # Reports an unreadable recipe before the slow imports.
    undo_launcher_thread_limit()
    disable_model_progress_bars()
    # These import torch, which must see the thread limit above on every Python version, so they are not lazy modules.
    from hf_mlo.config.command import resolve_command
    from hf_mlo.config.flags import parse_flags
    from hf_mlo.config.unused_arguments import warn_about_unused_arguments
    from hf_mlo.pipeline.publishing import PushError
    from hf_mlo.pipeline.run import run_pipeline
    from hf_mlo.pipeline.run_state.legacy_format import restore_legacy_settings
    from hf_mlo.pipeline.run_state.previous_run import ResumeOptions
    from hf_mlo.pipeline.run_state.stopping import TrainingStopped

    flags = parse_flags(argv if recipe_name is None else argv[1:])
    settings = restore_legacy_settings(resolve_command(recipe_name, flags), flags, recipe_name)
    warn_about_unused_arguments(settings, flags, recipe_name)
    is_main_rank = settings.training.process_index == 0
    try:
        summary = run_pipeline(settings, argv)
    except TrainingStopped as stop:
        if is_main_rank:
            rewinds = ResumeOptions.from_settings(settings).rewinds
            hint = " But omit --resume_from_checkpoint, which names an earlier checkpoint." if rewinds else ""
            print(f"{stop}{hint}", file=sys.stderr)
        return stop.exit_status
    except PushError as error:
        print(error.summary, flush=True)
        raise
    if is_main_rank:
        print(summary)
    return 0
