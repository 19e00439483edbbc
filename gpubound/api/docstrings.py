"""The docstring sections that the public functions share."""

import inspect
import string

_SECTIONS = {
    "X": """\
X : array, DataFrame or AnnData of shape (n, d), (n, n) or (n * (n - 1) / 2,)
    Features, a dissimilarity matrix, or its condensed form.""",
    "labels": """\
labels : array of shape (n,), or str
    Each point's cluster, of any type, or the name of a column of a DataFrame or of an AnnData
    object's ``obs``. A Series is matched to a DataFrame by its index.""",
    "noise": """\
noise : label, list of labels, "auto" or None, default "auto"
    The labels of the points to exclude from both the scores and the bounds. "auto" is -1 beside
    labels from 0 up, as in DBSCAN. None retains every point. NaN matches a missing label.""",
    "report_parameters": """\
truth : array of shape (n,), or str, optional
    Known classes, to add the adjusted Rand index and mutual information. Needs scikit-learn.
ids : array of shape (n,), or str, optional
    The points' names, or a column of them. The default is the index of ``X``, or the row indices.
search : bool, default True
    Whether to run a short `improve`, and to score null samples that have no clusters. The
    verdict may be inconclusive without them.
random_state : int, NumPy generator or None, default 0
    The seed of every randomized step.""",
    "weighted_labels": """\
noise : label or list of labels, optional
    The labels of the points to exclude, such as -1. NaN matches a missing label. By default
    every label is a cluster.
sample_weight : array of shape (n,), or str, optional
    a and b are weighted means over the other points, and the score is a weighted mean too.
    A weight of 0 removes a point. A string names a column, as for ``labels``.""",
    "constraints": """\
min_cluster_size : int, default 1
    Bound only the clusterings in which every cluster has this many points. At most n // 2.
n_clusters : int, range or sequence of int, optional
    Bound only those with this many clusters. A sequence allows its minimum to its maximum.
cluster_sizes : sequence of int, optional
    Bound only those with clusters of exactly these sizes. Zeros are ignored.""",
    "rows": """\
rows : int, sequence of int, or boolean mask of length n
    The row indices of the points.""",
    "ax": """\
ax : matplotlib Axes, optional
    The axes to draw on. The default is those of a new figure.""",
    "metric": """\
metric : str or callable, optional
    A name that SciPy or scikit-learn knows, "gower", "precomputed", or a function of two rows.
    By default Euclidean, unless ``X`` is 1-D, or square and either symmetric or zero on its
    diagonal: then it is read, and validated, as dissimilarities.""",
    "options": """\
backend : {"auto", "numpy", "cupy", "torch"}, default "auto"
    The array library to compute with. "auto" selects a GPU for large input on the host where
    that is faster, and falls back to the CPU if it does not fit. The others never fall back.
device : {"cpu", "cuda", "cuda:N"}, a device object, or a list of these, optional
    Where to compute. A list distributes the rows among its devices.
client : distributed.Client, optional
    Distribute the rows among its workers, to which ``backend`` and ``device`` then apply.
columns : list of str, optional
    The features of a DataFrame, by name or by wildcard. No column's role is then inferred.
embedding : str, optional
    For an AnnData object, a key of ``obsm``, or "X". The default is "X_pca".
scale : bool, default False
    Standardize each column to mean 0 and standard deviation 1 first.
missing : {"error", "drop"}, default "error"
    How to handle a row with a missing value or label, or on which the metric is undefined.
tuned : bool, optional
    Whether to use the compiled kernels. By default large inputs do.
memory_limit : int or str, optional
    The maximum memory for tiles of distances, in bytes or as in "500MB".
working_memory : float, optional
    ``memory_limit`` in MiB, under scikit-learn's name.
n_jobs : int, optional
    The thread count of the NumPy backend. The default is all cores; -2 is all but one.
progress : bool or callable, optional
    Whether to show a progress bar, or a callback for the completed and total row counts.
    By default a long run shows a bar on a terminal or in a notebook.
p, V, VI, w, missing_values, squared : optional
    Parameters of the metrics that take them, as in SciPy and scikit-learn. A callable metric
    receives any other keywords.
categorical : list, optional
    For "gower", the categorical columns: an array's by index, or a DataFrame's by name.""",
    "raises": """\
Raises
------
ValueError
    If the input is invalid, or an argument is out of range.
TypeError
    If ``X`` is complex or a sparse tensor, or a keyword is unknown.
BackendError
    If the requested ``backend`` or ``device`` is not installed or does not work.
ImportError
    If the call needs an optional package that is not installed.
MemoryError
    If the result would not fit in free memory, or a GPU that the call must use is full.""",
}
_SECTIONS["keywords"] = f"{_SECTIONS['metric']}\n{_SECTIONS['options']}"
_SECTIONS["plot"] = f"""\
Parameters
----------
{_SECTIONS["ax"]}

Returns
-------
matplotlib.figure.Figure

Raises
------
ImportError
    If matplotlib is not installed."""


def compose_docstring[Documented](target: Documented) -> Documented:
    """Replace each ``$name`` in the docstring of ``target`` with that shared section."""
    if target.__doc__:  # None under python -OO
        target.__doc__ = string.Template(inspect.cleandoc(target.__doc__)).substitute(_SECTIONS)
    return target
