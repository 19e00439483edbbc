"""Float64 brute force, straight from the definitions. It shares no code with gpubound."""

import numpy as np
from scipy.optimize import linprog


def compute_distances(X, metric="euclidean", Y=None, p=2):
    X = np.asarray(X, dtype=np.float64)
    both = X if Y is None else np.concatenate([X, Y])
    Y = X if Y is None else both[len(X) :]
    if metric == "correlation":
        X, Y = (points - points[:, :1] for points in (X, Y))
        X, Y = (points - points.mean(axis=1, keepdims=True) for points in (X, Y))
    if metric in ("cosine", "correlation"):
        X, Y = (points / np.linalg.norm(points, axis=1, keepdims=True) for points in (X, Y))

    def divide_or_zero(numerator, denominator):
        return np.divide(
            numerator, denominator, out=np.zeros(numerator.shape), where=denominator > 0
        )

    def whiten_rows(differences):
        return np.linalg.solve(np.linalg.cholesky(np.cov(both.T)), differences.T).T

    compute_row = {
        "euclidean": lambda x: np.sqrt(((Y - x) ** 2).sum(axis=1)),
        "sqeuclidean": lambda x: ((Y - x) ** 2).sum(axis=1),
        "manhattan": lambda x: np.abs(Y - x).sum(axis=1),
        "chebyshev": lambda x: np.abs(Y - x).max(axis=1),
        "minkowski": lambda x: (np.abs(Y - x) ** p).sum(axis=1) ** (1 / p),
        "cosine": lambda x: ((Y - x) ** 2).sum(axis=1) / 2,
        "correlation": lambda x: ((Y - x) ** 2).sum(axis=1) / 2,
        "hamming": lambda x: (x != Y).mean(axis=1),
        "jaccard": lambda x: divide_or_zero(
            ((Y != 0) ^ (x != 0)).sum(axis=1), ((Y != 0) | (x != 0)).sum(axis=1)
        ),
        "braycurtis": lambda x: divide_or_zero(
            np.abs(Y - x).sum(axis=1), np.abs(Y + x).sum(axis=1)
        ),
        "canberra": lambda x: divide_or_zero(np.abs(Y - x), np.abs(Y) + np.abs(x)).sum(axis=1),
        "seuclidean": lambda x: np.sqrt(((Y - x) ** 2 / both.var(axis=0, ddof=1)).sum(axis=1)),
        "mahalanobis": lambda x: np.sqrt((whiten_rows(Y - x) ** 2).sum(axis=1)),
    }[metric]
    return np.array([compute_row(x) for x in X])


def compute_silhouettes(D, labels):
    labels = np.asarray(labels)
    members = {label: labels == label for label in set(labels.tolist())}
    values = np.zeros(len(D))
    for i, own in enumerate(labels.tolist()):
        if members[own].sum() > 1:
            a = D[i, members[own]].sum() / (members[own].sum() - 1)
            b = min(D[i, mask].mean() for label, mask in members.items() if label != own)
            values[i] = (b - a) / max(a, b) if max(a, b) > 0 else 0
    return values


def compute_weighted_silhouettes(D, labels, weights):
    values = np.full(len(D), np.nan)
    for i in np.flatnonzero(weights):
        others = (np.arange(len(D)) != i) & (weights > 0)
        means = {
            label: np.average(D[i, selected], weights=weights[selected])
            for label in set(labels[others])
            for selected in [others & (labels == label)]
        }
        a, b = means.pop(labels[i], None), min(means.values())
        values[i] = 0 if a is None else (b - a) / max(a, b)
    return values


def compute_macro(values, labels):
    return np.mean([values[labels == label].mean() for label in np.unique(labels)])


def compute_quotients(D, rows=None):
    """Return a table whose column k - 1 holds q(k)."""
    rows = range(len(D)) if rows is None else rows
    return np.array([compute_row_quotients(np.delete(D[i], i)) for i in rows])


def compute_row_quotients(others):
    ordered = np.sort(others).astype(np.longdouble)
    counts = np.arange(1, len(ordered))
    near = np.cumsum(ordered)[:-1] / counts
    far = np.cumsum(ordered[::-1])[:-1][::-1] / counts[::-1]
    ratios = np.divide(near, far, out=np.ones_like(near), where=far > 0)
    return np.concatenate([[1], ratios]).astype(np.float64)


def compute_bounds(D, m=1):
    return 1 - compute_quotients(D)[:, m - 1 : len(D) - m].min(axis=1)


def list_partitions(n):
    """Return the labels of every partition of n points into two or more clusters."""
    labelings = [[0]]
    for _ in range(n - 1):
        labelings = [[*prefix, label] for prefix in labelings for label in range(max(prefix) + 2)]
    return [np.array(labels) for labels in labelings if max(labels) > 0]


MATRIX_KINDS = ["metric", "duplicates", "ties", "non_metric"]


def make_small_matrix(kind, n):
    rng = np.random.default_rng(n)
    if kind == "metric":
        return compute_distances(rng.normal(size=(n, 2)))
    if kind == "duplicates":
        return compute_distances(rng.integers(0, 2, (n, 2)), "manhattan")
    upper = rng.integers(0, 4, (n, n)) if kind == "ties" else rng.lognormal(0, 3, (n, n))
    return np.triu(upper, 1) + np.triu(upper, 1).T + 0.0


def enumerate_clusterings(D):
    """Return the labels of every partition, and its points' silhouettes."""
    labels = np.array(list_partitions(len(D)))
    is_member = labels[:, :, None] == np.arange(len(D))
    sums, sizes = D @ is_member, is_member.sum(axis=1, keepdims=True)
    other_member_counts = (is_member * (sizes - 1)).sum(axis=2)
    a = (is_member * sums).sum(axis=2) / np.maximum(other_member_counts, 1)
    b = np.where(is_member | (sizes == 0), np.inf, sums / np.maximum(sizes, 1)).min(axis=2)
    larger = np.maximum(a, b)
    return labels, np.divide(
        b - a, larger, out=0 * a, where=(other_member_counts > 0) & (larger > 0)
    )


def _solve_assignment(values, usage, totals):
    """Return the maximum total of a fractional assignment of the points to the columns."""
    n, count = values.shape
    rows = np.vstack([np.kron(np.eye(n), np.ones(count)), np.tile(usage, n)])
    exact = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-9}
    return -linprog(
        -values.ravel(), A_eq=rows, b_eq=[*np.ones(n), *totals], options=exact, method="highs-ipm"
    ).fun


def solve_count_programme(g, count, m):
    """Solve for a cluster count. Column k - 1 of g holds each point's bound at size k."""
    sizes = np.arange(m, len(g) - (count - 1) * m + 1)
    return _solve_assignment(g[:, sizes - 1], 1 / sizes[None], [count]) / len(g)


def solve_sizes_programme(g, sizes, average):
    sizes = np.array(sizes)
    weights = 1 / (len(sizes) * sizes) if average == "macro" else 1 / len(g)
    return _solve_assignment(g[:, sizes - 1] * weights, np.eye(len(sizes)), sizes)


def solve_two_clusters(g, m):
    return max(
        solve_sizes_programme(g, [k, len(g) - k], "micro") for k in range(m, len(g) // 2 + 1)
    )
