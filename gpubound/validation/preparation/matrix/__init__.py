"""Deciding whether an array is a dissimilarity matrix, and validating it."""
