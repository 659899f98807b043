"""The train command. Start at `run.py`, which reads from top to bottom: prepare, train, evaluate, save."""
