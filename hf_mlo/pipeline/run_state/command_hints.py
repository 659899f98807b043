"""The commands that messages suggest: the user's own with a few flags changed, or one that translates."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from hf_mlo.config.run_identity import SECRET_FLAGS
from hf_mlo.config.settings import RunSettings
from hf_mlo.tokenization.language_tags import get_tag_ids
from hf_mlo.tokenization.pair import TokenizerPair


@dataclass(frozen=True)
class TrainCommand:
    """The arguments after `hf-mlo train`, and whether a launcher started them in several processes."""

    argv: Sequence[str] = ()
    is_distributed: bool = False

    def format_hint(self, **changes: object) -> str:
        """Return the command with `changes`, on a new line. Tokens are omitted, since messages end up in logs."""
        arguments, is_omitted = [], False
        for argument in self.argv:
            if argument.startswith("--"):
                flag = argument.removeprefix("--").partition("=")[0].replace("-", "_")
                is_omitted = flag in changes or flag in SECRET_FLAGS
            if not is_omitted:
                arguments.append(argument)
        for flag, value in changes.items():
            arguments += [f"--{flag}", str(value)]
        hint = f"\n  {shlex.join(['hf-mlo', 'train', *arguments])}"
        return f"{hint}\nPass those arguments to the same launcher." if self.is_distributed else hint


def format_translate_command(settings: RunSettings, tokenizers: TokenizerPair) -> str:
    """Return an `hf-mlo translate` command that translates as the run did."""
    model_args, arguments = settings.model, [settings.training.output_dir]
    if model_args.model_name_or_path and not settings.training.do_train:
        # A model that was only scored has not been saved with the run's flags, so they are repeated.
        arguments = [model_args.model_name_or_path]
        if settings.tokenizer.source_prefix is not None:
            arguments += ["--source_prefix", tokenizers.source_prefix]
        if get_tag_ids(tokenizers.source):
            arguments += ["--source_lang", tokenizers.source_lang, "--target_lang", tokenizers.target_lang]
        if model_args.model_revision != "main":
            arguments += ["--revision", model_args.model_revision]
    if model_args.trust_remote_code:
        arguments.append("--trust_remote_code")
    return shlex.join(["hf-mlo", "translate", *arguments])
