"""File I/O, CPU threads, limits and optional imports. Nothing here is specific to translation."""
