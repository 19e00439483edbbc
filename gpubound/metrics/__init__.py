"""The metrics: their table, their transforms, and those that are pairwise functions."""
