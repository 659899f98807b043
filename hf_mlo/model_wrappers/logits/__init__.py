"""Reduces `(tokens, vocab)` logits to the few statistics per token that the loss terms read."""
