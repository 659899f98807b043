"""The typed interface to a model. No other package tests which kind of model it has."""
