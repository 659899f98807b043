"""`MLOTrainer`, its arguments and its collaborators."""
