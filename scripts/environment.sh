# Sourced by the scripts beside it: enters the clone, and uses the active virtual environment or else makes .venv.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
if [ -z "${VIRTUAL_ENV:-}" ]; then
  [ -x .venv/bin/pip ] || python3 -m venv .venv
  source .venv/bin/activate
fi
