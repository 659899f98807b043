import sys
from pathlib import Path

if __name__ == "__main__":
    # `python -m` puts the working directory first, where a user's `evaluate.py` would shadow a library.
    if not sys.flags.safe_path and Path(sys.path[0]) == Path.cwd():
        # Spawned workers import the package again, and it need not be installed.
        sys.path[:] = [*sys.path[1:], str(Path(__file__).parents[1])]

    from hf_mlo.cli import main

    raise SystemExit(main())
