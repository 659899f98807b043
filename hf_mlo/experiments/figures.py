"""Matplotlib helpers shared by all plots: font selection for any script, literal text, and atomic saving."""

import logging
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from hf_mlo.errors import UsageError
from hf_mlo.utils.atomic_write import write_atomically
from hf_mlo.utils.optional_imports import import_extra

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURE_FORMATS = ("png", "pdf", "svg")

_DEFAULT_FONT = "DejaVu Sans"  # Bundled with Matplotlib.


@contextmanager
def create_figure(path: Path, size: tuple[float, float], fonts: list[str]) -> Iterator["Figure"]:
    """Yield a figure of `size` inches, and save it to `path` at the end of the block. No display is required."""
    if path.suffix.removeprefix(".") not in FIGURE_FORMATS:
        suffixes = ", ".join(f".{name}" for name in FIGURE_FORMATS)
        raise UsageError(f"The file name {path} must end in one of: {suffixes}.")
    # Labels are user text, and must not be parsed as math or TeX.
    style = {"font.family": fonts, "text.parse_math": False, "text.usetex": False, "pdf.fonttype": 42}
    with _import_matplotlib().rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # `select_fonts` reports missing glyphs, with a hint.
        figure = _import_matplotlib("figure").Figure(figsize=size, dpi=150, layout="constrained")
        yield figure
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with write_atomically(path) as temporary_path:
                figure.savefig(temporary_path)
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another --output.") from error


def select_fonts(texts: Iterable[str], font_file: str | None = None) -> tuple[list[str], str | None]:
    """Return font families that together cover `texts`, and a message for the user if some characters are not covered.

    `font_file` takes precedence over the installed fonts.
    """
    font_manager = _import_matplotlib("font_manager")
    # Matplotlib logs a warning for each fallback font that lacks the requested weight.
    logging.getLogger(font_manager.__name__).setLevel(logging.ERROR)
    missing_code_points = {ord(character) for text in texts for character in text if character.isprintable()}
    if font_file and not _read_code_points(font_file):
        raise UsageError(f"--font {font_file} is not a font that Matplotlib can read. Pass a .ttf, .otf or .ttc file.")
    families = []
    for path in _iterate_font_files(font_manager, font_file):
        if covered_code_points := missing_code_points & _read_code_points(path):
            font_manager.fontManager.addfont(path)
            families.append(font_manager.get_font(path).family_name)
            missing_code_points -= covered_code_points
        if not missing_code_points:
            return list(dict.fromkeys([*families, _DEFAULT_FONT])), None
    examples = " ".join(map(chr, sorted(missing_code_points)[:8]))
    return [*families, _DEFAULT_FONT], (
        f"No installed font has the characters {examples}. Install one that does (for Chinese, Japanese and Korean on "
        "Debian or Ubuntu: `apt install fonts-noto-cjk`), or pass a font file to `hf-mlo plot` with --font."
    )


def _iterate_font_files(font_manager: ModuleType, preferred_file: str | None) -> Iterator[str]:
    """Yield `preferred_file`, the default font, and then the system fonts, with regular sans-serif fonts first."""
    if preferred_file:
        yield preferred_file
    yield str(font_manager.findfont(_DEFAULT_FONT))
    # Scan the system, because Matplotlib's cached font list omits recently installed fonts.
    paths = (path for path in font_manager.findSystemFonts() if "lastresort" not in path.lower())
    yield from sorted(paths, key=lambda path: ("regular" not in path.lower(), "sans" not in path.lower(), path))


def _read_code_points(font_file: str) -> set[int]:
    """Return the code points that `font_file` covers, or none if it is unreadable or not scalable."""
    try:
        font = _import_matplotlib("ft2font").FT2Font(font_file)
        return set(font.get_charmap()) if font.scalable else set()
    except (OSError, RuntimeError):
        return set()


def _import_matplotlib(submodule: str = "") -> ModuleType:
    matplotlib = import_extra("matplotlib", "plot", "Plotting")
    return import_module(f"matplotlib.{submodule}") if submodule else matplotlib
