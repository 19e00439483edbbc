"""The distances themselves."""

from typing import Any, Unpack

from gpubound.api.call import MetricChoice, Options, open_call
from gpubound.api.docstrings import compose_docstring
from gpubound.backends import Array
from gpubound.validation.dataset import read_second_input
from gpubound.validation.options import InputOptions


@compose_docstring
def pairwise_distances(
    X: Any, Y: Any = None, *, metric: MetricChoice = None, **options: Unpack[Options]
) -> Array:
    """Compute the distance from each row of ``X`` to each row of ``Y``, or of ``X`` itself.

    Dissimilarities are returned validated and square.

    Parameters
    ----------
    $X
    Y : array of shape (m, d), optional
        Features. With ``Y``, the default metric is always Euclidean.
    $keywords

    Returns
    -------
    array of shape (n, m) or (n, n)
        In the library and on the device of ``X``. Float32 if the input is float32 or narrower.

    $raises

    Examples
    --------
    >>> pairwise_distances([[0, 0], [6, 8]], [[3, 4]])
    array([[5.],
           [5.]])
    """
    metric = "euclidean" if metric is None and Y is not None else metric
    call = open_call(X, metric, options, input_options=InputOptions(lists_columns=False))
    call.require_every_row("pairwise_distances")
    if Y is not None and call.is_scaled:
        raise ValueError("scale applies to X alone; with Y, use the metric seuclidean")
    other = None if Y is None else read_second_input(Y, call.dataset)
    dtype = max(call.input_array.precision, (other or call.input_array).precision)
    return call.mark_sum_only().compute(
        lambda distances: call.transfer_to_source(distances.to_array(dtype), distances), other=other
    )
