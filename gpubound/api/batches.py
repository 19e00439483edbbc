"""The public function that scores how well batches mix."""

from typing import Any, Literal, Unpack

import numpy as np

from gpubound.api.call import MetricChoice, Options, open_call
from gpubound.api.docstrings import compose_docstring
from gpubound.api.results import BatchSilhouette
from gpubound.metrics.lookup import find_metric
from gpubound.reductions.distances import Distances
from gpubound.reductions.silhouette import batches
from gpubound.validation.batches import read_cell_types
from gpubound.validation.options import InputOptions
from gpubound.validation.preparation.request import Selection

_DEFAULT_METRICS = {"asw": "euclidean", "bras": "cosine"}


@compose_docstring
def batch_silhouette(
    X: Any,
    labels: Any,
    batch: Any,
    method: Literal["asw", "bras"] = "asw",
    *,
    noise: Any = "auto",
    metric: MetricChoice = None,
    **options: Unpack[Options],
) -> BatchSilhouette:
    """Score how well the batches mix within each cell type: scib's batch ASW, or BRAS.

    Within a type, each cell gets the silhouette s of its batch, and the type scores the mean of
    ``1 - |s|``. A type is skipped if it has one batch, or one cell in each.

    Parameters
    ----------
    $X
    labels, batch : array of shape (n,), or str
        Each cell's type and its batch, or the names of columns of a DataFrame or of ``obs``.
    method : {"asw", "bras"}, default "asw"
        Whether b is the mean distance to the nearest other batch, or to all the others together.
    noise : label, list of labels, "auto" or None, default "auto"
        The types to exclude. "auto" is -1 beside labels from 0 up. No batch is noise.
    metric : str or callable, optional
        For features, the default is "euclidean" under "asw" and "cosine" under "bras".
    $options

    Returns
    -------
    BatchSilhouette
        The mean over the types, and the score of each.

    $raises

    Examples
    --------
    >>> X = [[0], [1], [2], [3], [20], [21], [30], [31], [50]]
    >>> result = batch_silhouette(X, list("BBBBTTTTN"), [1, 2, 2, 1, 1, 1, 2, 2, 1])
    >>> round(result.score, 3), round(result.scores["T"], 3), result.skipped
    (0.342, 0.1, {'N': 'only one batch'})
    """
    if not (isinstance(method, str) and method in _DEFAULT_METRICS):
        raise ValueError(f"method must be 'asw' or 'bras', not {method!r}")
    call = open_call(
        X, metric, options, [("", labels), ("batch", batch)], InputOptions(noise=noise)
    )
    cell_types = read_cell_types(call.get_labels(0), call.get_labels(1), call.count_points(), noise)
    batch_sizes = {
        cell_type.name: cell_type.batches.sizes for cell_type in cell_types if cell_type.batches
    }

    def compute_scores(distances: Distances) -> BatchSilhouette:
        scores = batches.compute_mixing_scores(
            distances, cell_types, batches.MEAN_FUNCTIONS[method]
        )
        return BatchSilhouette(
            method,
            scores=dict(zip(batch_sizes, scores, strict=True)),
            n_cells={name: int(sizes.sum()) for name, sizes in batch_sizes.items()},
            n_batches={name: len(sizes) for name, sizes in batch_sizes.items()},
            skipped={
                cell_type.name: cell_type.skip_reason
                for cell_type in cell_types
                if cell_type.skip_reason
            },
            run=call.describe_run(distances),
        )

    default_metric = find_metric(_DEFAULT_METRICS[method], {})
    pair_fraction = batches.estimate_pair_fraction(
        call.request.metric or default_metric, cell_types
    )
    call = call.mark_sum_only(default_metric=default_metric, pair_fraction=pair_fraction)
    order = np.concatenate([cell_type.cells for cell_type in cell_types])
    return call.compute(compute_scores, Selection(order, pairs=batches.count_pairs(cell_types)))
