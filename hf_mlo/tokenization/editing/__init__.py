"""Changing a pretrained vocabulary: adding characters and language tags, and trimming it."""
