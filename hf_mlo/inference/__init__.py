"""`Translator`, which translates raw text: sentence splitting, glossary, memory, quality checks, and export."""
