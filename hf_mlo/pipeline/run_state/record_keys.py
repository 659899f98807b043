"""The keys of `run_record.json` that are not the names of flags.

Saved runs contain these strings, so they must never change. They read like phrases, but no message shows them:
`differences.py` has the text for each. In a template, `{}` stands for the name of a config field or of a user's code.
"""

TRAINING_DATA = "the training data (train_file)"
VALIDATION_DATA = "the validation data (validation_file)"
TOKENIZER = "the tokenizer (vocab_size, source_prefix, languages or preprocessing)"
ARCHITECTURE = "the model (architecture)"
STARTING_MODEL = "the starting model (model_name_or_path)"

CONFIG_OVERRIDE_TEMPLATE = "the model's {} (config_overrides)"
METRIC_CODE_TEMPLATE = "the code of the metric {}"
TERM_CODE_TEMPLATE = "the code of {}"
TERM_OPTIONS_TEMPLATE = "the weight or an option of {}"
