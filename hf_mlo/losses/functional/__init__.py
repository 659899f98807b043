"""The formulas of the loss terms, as functions from tensors to one value per sentence. They import only torch."""
