"""Scoring a scikit-learn clusterer, on the terms of a sweep."""

from typing import Any, Unpack

import numpy as np

from gpubound.api.call import MetricChoice, Options, open_call
from gpubound.api.docstrings import compose_docstring
from gpubound.api.silhouettes import reduce_silhouettes
from gpubound.backends.extras import import_extra
from gpubound.metrics.table import PRECOMPUTED
from gpubound.results.ranking import NO_SILHOUETTE_SCORE, RankingKey
from gpubound.validation.labels import NOISE, NoSilhouetteError, read_labels
from gpubound.validation.options import InputOptions


@compose_docstring
def scorer(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    metric: MetricChoice = None,
    **options: Unpack[Options],
) -> float:
    """Score an estimator's clusters of ``X`` by silhouette, for ``scoring=`` in GridSearchCV.

    It ranks as `sweep` does. The label -1 is noise, and counts as 0. A split of outliers scores 3
    less than its silhouette, and labels that have none, such as one cluster or all noise, score -5.
    So a result under -1 means that there was no real clustering, on at least one of the folds.

    Every candidate is measured in the same way: on all the columns of ``X``, and by ``metric``. A
    pipeline's own steps and an estimator's own metric are not used, since a candidate could win
    merely by dropping features or changing the metric. Scale ``X`` first if it needs that.

    Parameters
    ----------
    estimator : a fitted clusterer, or a Pipeline that ends in one
        If it cannot ``predict``, as DBSCAN cannot, a clone is fitted to ``X``. A fold is sparser
        than the whole, so pass such a search ``cv=[(rows, rows)]``, with the indices of all the
        rows. An estimator that takes a matrix of distances needs that too.
    $X
    y : array of shape (n,), optional
        It is passed on when a clone is fitted, and does not affect the score.
    metric : str or callable, optional
        The default is "euclidean", or "precomputed" if the estimator takes a matrix. For another,
        use ``functools.partial(scorer, metric="cosine")``.
    $options

    Returns
    -------
    float
        From -5 to 1. Higher is better.

    $raises

    Examples
    --------
    >>> from sklearn.cluster import DBSCAN
    >>> from sklearn.model_selection import GridSearchCV
    >>> X, rows = [[0], [1], [2], [10], [11], [12]], list(range(6))
    >>> grid = {"eps": [0.1, 1.5, 20]}
    >>> tuner = GridSearchCV(DBSCAN(min_samples=2), grid, scoring=scorer, cv=[(rows, rows)])
    >>> tuner.fit(X).best_params_
    {'eps': 1.5}
    """
    if _expects_matrix(estimator):
        if len(shape := np.shape(X)) == 2 and shape[0] != shape[1]:
            raise ValueError(
                f"the estimator takes a matrix, and a fold of shape {shape} lacks the distances "
                "among its own points; pass cv=[(rows, rows)], with the numbers of all the rows"
            )
        metric = PRECOMPUTED
    metric = "euclidean" if metric is None else metric
    # The labels are not passed, so that every candidate has the same rows and the same scale.
    call = open_call(X, metric, options, input_options=InputOptions(infers_roles=False))
    labels, n = (
        call.select_retained(_predict_labels(estimator, X, y)),
        len(call.get_row_indices(None)),
    )
    if n < 3:
        return NO_SILHOUETTE_SCORE
    try:
        clusters = read_labels(labels, n, NOISE)
    except NoSilhouetteError:
        return NO_SILHOUETTE_SCORE
    asw = reduce_silhouettes(
        call, clusters, None, lambda silhouettes: silhouettes.compute_average("micro")
    )
    return RankingKey(asw, clusters.sizes, n - int(clusters.sizes.sum())).ranking_score


def _expects_matrix(estimator: Any) -> bool:
    """Return whether the estimator, or a pipeline's first step, takes a precomputed matrix."""
    if steps := getattr(estimator, "steps", None):
        return _expects_matrix(next(step for _, step in steps if step not in (None, "passthrough")))
    settings = (getattr(estimator, name, None) for name in ("metric", "affinity"))
    return any(isinstance(value, str) and value.startswith(PRECOMPUTED) for value in settings)


def _predict_labels(estimator: Any, X: Any, y: Any) -> Any:
    """Label the rows of ``X``. The estimator's own ``labels_`` may be those of other rows."""
    if hasattr(estimator, "predict"):
        return estimator.predict(X)
    copy = import_extra("sklearn.base").clone(estimator)
    if hasattr(copy, "fit_predict"):
        return copy.fit_predict(X, y)
    if (labels := getattr(copy.fit(X, y), "labels_", None)) is None:
        raise TypeError(
            f"{type(estimator).__name__} is not a clusterer: it has no predict, fit_predict or "
            "labels_"
        )
    return labels
