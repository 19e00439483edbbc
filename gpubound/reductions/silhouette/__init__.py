"""The exact silhouette, from each point's sums of distances to the clusters. See docs/method.md."""

from gpubound.reductions.silhouette.scores import SCORE_TOLERANCE, Silhouettes, compute_silhouettes
from gpubound.reductions.silhouette.sums import (
    accumulate_means,
    accumulate_sums,
    compute_cluster_means,
    compute_cluster_sums,
    compute_means_and_neighbours,
    estimate_shortcut_fraction,
)
