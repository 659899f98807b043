"""One beam search, for translation, validation, the sentence term and the sentence oracle."""
