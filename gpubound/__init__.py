"""The exact silhouette of a clustering, and a proven upper bound on it."""

from gpubound.api.batches import batch_silhouette
from gpubound.api.bounds import plot_quotients, quotients, upper_bound, upper_bound_samples
from gpubound.api.call import Options
from gpubound.api.distances import pairwise_distances
from gpubound.api.estimates import estimate
from gpubound.api.improvements import improve
from gpubound.api.reports import evaluate
from gpubound.api.results import BatchSilhouette, Estimate, Improvement, Report, Sweep
from gpubound.api.scorers import scorer
from gpubound.api.silhouettes import silhouette_samples, silhouette_score
from gpubound.api.sweeps import sweep
from gpubound.backends import BackendError
from gpubound.results import Baseline, Interval

__version__ = "0.2.0"

__all__ = [
    "BackendError",
    "Baseline",
    "BatchSilhouette",
    "Estimate",
    "Improvement",
    "Interval",
    "Options",
    "Report",
    "Sweep",
    "batch_silhouette",
    "estimate",
    "evaluate",
    "improve",
    "pairwise_distances",
    "plot_quotients",
    "quotients",
    "scorer",
    "silhouette_samples",
    "silhouette_score",
    "sweep",
    "upper_bound",
    "upper_bound_samples",
]
