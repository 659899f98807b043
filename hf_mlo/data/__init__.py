"""Reading, cleaning, caching and batching of corpora, and the PO and XLIFF documents that `translate` fills."""
