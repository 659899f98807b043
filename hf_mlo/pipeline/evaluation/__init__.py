"""Scores a model on the validation and test sets of a run, before and after training, and reports the results."""
