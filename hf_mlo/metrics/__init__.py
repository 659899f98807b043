"""Translation metrics. Each score is computed on raw text and carries its signature."""
