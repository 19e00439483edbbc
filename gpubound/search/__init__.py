"""The search for a clustering with a higher silhouette, and its null model."""

from gpubound.search.null_model import compute_null_range, has_null_model
from gpubound.search.run import (
    SearchBudget,
    SearchConstraints,
    SearchResult,
    reassign_points,
    run_search,
    validate_memory,
)
