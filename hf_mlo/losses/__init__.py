"""`LossTerm`, the batch that it reads, and the built-in terms, one file each."""
