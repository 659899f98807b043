"""Conversion of a Transformers model to CTranslate2's format."""
