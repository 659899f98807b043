"""Flags and recipes, and the frozen settings that they resolve to."""
