"""Keep the progress bars of Transformers out of a command's output."""


def disable_model_progress_bars() -> None:
    """Disable the bar that Transformers shows for each weights file that it reads or writes. Keep download bars."""
    from huggingface_hub import utils as hub_utils
    from transformers.utils import logging

    download_bars_enabled = not hub_utils.are_progress_bars_disabled()
    logging.disable_progress_bar()  # This disables the Hub's bars too.
    if download_bars_enabled:
        hub_utils.enable_progress_bars()
