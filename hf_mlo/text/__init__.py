"""Spans, words and language codes: text processing that needs no tokenizer or model."""
