"""Reductions over the pairwise distances: the silhouette and its bounds."""
