"""Model cards and pushes to the Hub. This package receives data, and never reads a trainer."""
