"""The output directory of a run: its lock, its record, what may resume, and older formats."""
