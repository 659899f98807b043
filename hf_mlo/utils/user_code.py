"""Loading a class or function from a user's Python file, referenced as `FILE.py:NAME`.

A study appends `@DIGEST`, so that its runs reject a file that has changed since the study began.
"""

import difflib
import hashlib
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, NamedTuple, Self, override

from hf_mlo.errors import UsageError

_REFERENCE_PATTERN = re.compile(r"(?P<path>.+\.py):(?P<name>\w+)(?:@(?P<digest>\w+))?")


class _LoadedModule(NamedTuple):
    module: ModuleType
    sources: dict[Path, bytes]  # The file itself, then the modules that it imports from its directory.


class _SiblingFinder:
    """Finds the modules beside a user's file, for the imports of the user's code only.

    With the directory on `sys.path`, a user's `evaluate.py` would also shadow the library that our own code imports.

    Attributes:
        directories: The directory to search, for each of the user's files and packages.
    """

    def __init__(self) -> None:
        self.directories: dict[Path, Path] = {}

    def register(self, path: Path) -> None:
        self.directories[path] = path.parent
        if self not in sys.meta_path:
            sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """The method of `importlib.abc.MetaPathFinder`. `path` is None for a top-level module."""
        if path is not None or (directory := self.find_importer_directory()) is None:
            return None
        if (spec := _find_local_spec(name, directory)) is not None:
            self.directories |= dict.fromkeys((directory / name, directory / f"{name}.py"), directory)
        return spec

    def find_importer_directory(self) -> Path | None:
        """Return the directory to search if the user's code has invoked the import hook that calls this."""
        frame: FrameType | None = sys._getframe(2)
        while frame is not None and str(frame.f_globals.get("__name__")).startswith(("importlib", "_frozen_importlib")):
            frame = frame.f_back
        file = Path(frame.f_code.co_filename if frame else "")
        return next((self.directories[path] for path in (file, *file.parents) if path in self.directories), None)


_loaded_modules: dict[Path, _LoadedModule] = {}
_sibling_finder = _SiblingFinder()


@dataclass(frozen=True)
class CodeReference:
    """The attribute `name` of the Python file `path`. If `pinned_digest` is set, the source must have that digest."""

    path: Path
    name: str
    pinned_digest: str | None = None

    @classmethod
    def parse(cls, text: object, base_directory: Path = Path()) -> Self:
        """A relative path is resolved against `base_directory` if the file is there, else the working directory."""
        if not (match := _REFERENCE_PATTERN.fullmatch(str(text).strip())):
            raise UsageError(f"Name your own code as FILE.py:NAME, such as my_terms.py:Confidence; got {text!r}.")
        path = Path(match["path"]).expanduser()
        if (base_directory / path).is_file():
            path = base_directory / path
        return cls(path.resolve(), match["name"], match["digest"])

    @override
    def __str__(self) -> str:
        return f"{self.path}:{self.name}" + (f"@{self.pinned_digest}" if self.pinned_digest else "")

    @property
    def digest(self) -> str:
        """A hash of the file and its local imports. It ignores line endings, which a checkout may change."""
        sources = (source.replace(b"\r\n", b"\n") for source in _load_module(self.path).sources.values())
        return hashlib.sha256(b"\0".join(sources)).hexdigest()[:16]

    def pin_digest(self) -> Self:
        """Return a copy that is pinned to the current digest, unless this reference is pinned already."""
        return replace(self, pinned_digest=self.pinned_digest or self.digest)

    def unpin_digest(self) -> Self:
        return replace(self, pinned_digest=None)

    def format_without_directory(self) -> str:
        return str(replace(self, path=Path(self.path.name)))

    def load(self) -> Any:
        """Execute the file if necessary, and return its attribute `name`."""
        if self.pinned_digest not in (None, self.digest):
            raise UsageError(f"{self.path} has changed since the study began. Run the study again to use the new code.")
        namespace = vars(_load_module(self.path).module)
        if self.name not in namespace:
            close_matches = difflib.get_close_matches(self.name, namespace, n=1)
            hint = f" Did you mean {close_matches[0]}?" if close_matches else ""
            raise UsageError(f"{self.path} defines no `{self.name}`.{hint}")
        return namespace[self.name]


def is_code_reference(text: object) -> bool:
    """Return True if `text` is meant as a `CodeReference`, even a malformed one."""
    return ".py" in str(text)


@contextmanager
def wrap_user_errors(operation: str, *user_files: Path) -> Iterator[None]:
    """Convert an exception into a `UsageError` that names `operation` and the innermost line of the user's code."""
    try:
        yield
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        loaded_files = (path for loaded_module in _loaded_modules.values() for path in loaded_module.sources)
        filenames = {str(path) for path in (*user_files, *loaded_files)}
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in filenames]
        location = f" at {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
        raise UsageError(f"{operation} failed{location}: {type(error).__name__}: {error}") from error


def _load_module(path: Path) -> _LoadedModule:
    """Execute `path` once for each version of its sources, as a module, so that a `__main__` block does not run."""
    if not path.is_file():
        raise UsageError(f"{path} does not exist. Give its path relative to the recipe or to the working directory.")
    cached = _loaded_modules.get(path)
    if cached and all(file.is_file() and file.read_bytes() == source for file, source in cached.sources.items()):
        return cached
    module = ModuleType(f"hf_mlo_user_{hashlib.sha256(bytes(path)).hexdigest()[:8]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    _sibling_finder.register(path)
    with wrap_user_errors(f"Loading {path}", path), _track_local_imports(path.parent) as imported_files:
        source = path.read_bytes()
        exec(compile(source, path, "exec"), vars(module))
    imported_sources = {file: file.read_bytes() for file in sorted(imported_files)}
    _loaded_modules[path] = _LoadedModule(module, {path: source} | imported_sources)
    return _loaded_modules[path]


def _find_local_spec(name: str, directory: Path) -> ModuleSpec | None:
    """As on `sys.path`, a directory without `__init__.py` does not shadow an installed package."""
    spec = PathFinder.find_spec(name, [str(directory)])
    return None if spec is None or (spec.origin is None and PathFinder.find_spec(name)) else spec


@contextmanager
def _track_local_imports(directory: Path) -> Iterator[list[Path]]:
    """Yield a list that receives, when the block ends, the files that it has imported from `directory`.

    Those modules are then removed from `sys.modules`, so that the next load imports and tracks them again. Lazy
    imports of them are made eager, so that the digest covers them too.
    """
    previous_modules = set(sys.modules)
    imported_files: list[Path] = []
    previous_filter = sys.get_lazy_imports_filter()

    def should_stay_lazy(importer: str | None, name: str, fromlist: tuple[str, ...] | None) -> bool:
        is_user_import = _sibling_finder.find_importer_directory() == directory
        is_local = is_user_import and _find_local_spec(name.partition(".")[0], directory) is not None
        return not is_local and (previous_filter is None or previous_filter(importer, name, fromlist))

    sys.set_lazy_imports_filter(should_stay_lazy)
    try:
        yield imported_files
    finally:
        sys.set_lazy_imports_filter(previous_filter)
        for module_name in set(sys.modules) - previous_modules:
            root_name = module_name.partition(".")[0]
            file = Path(getattr(sys.modules[module_name], "__file__", None) or "")
            is_local = file == directory / f"{root_name}.py" or file.is_relative_to(directory / root_name)
            is_local_namespace = not file.name and directory / root_name in _sibling_finder.directories
            if root_name not in previous_modules and (is_local or is_local_namespace):
                del sys.modules[module_name]
                if is_local:
                    imported_files.append(file)
