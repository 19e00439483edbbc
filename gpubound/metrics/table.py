"""The metrics, one entry each, and the formulas that they are made of.

A term is a formula of one coordinate of each point: see `CoordinateReduction`. It may call only the
NumPy functions imported here. The points are rescaled first, so a metric with reductions must have
an integer ``degree``, unless its transform bounds the points and it turns ``is_rescaled`` off. Any
other, such as the sum of log1p|x - y|, needs ``pairwise`` instead.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy import absolute, maximum, power, sqrt, where

from gpubound.kernels.formulas.coordinate_reduction import CoordinateReduction
from gpubound.metrics import functions, gower, transforms
from gpubound.metrics.braycurtis import check_opposite_rows
from gpubound.metrics.gower import WEIGHT_SCALE

PRECOMPUTED = "precomputed"
P = INVERSE_P = 1.0  # placeholders that `CoordinateReduction.rebind_globals` sets to p and 1 / p


@dataclass(frozen=True)
class Metric:
    """Reductions over the coordinates of transformed points, which every implementation compiles.

    With no reductions it runs on the CPU: by ``function``, by ``pairwise``, or else by SciPy.
    """

    name: str
    aliases: str = ""
    reductions: tuple[CoordinateReduction, ...] = ()
    degree: int = 1  # doubling the transformed points multiplies distances by 2 ** degree
    is_rescaled: bool = True  # False where a term has a constant in the points' units
    divisor: Callable[[int], float] = lambda d: 1.0  # of the reductions' result, for d features
    transform: transforms.Transform | None = None
    fit: Callable[..., transforms.Transform] | None = None  # learns a transform from the points
    undefined_for: str = ""  # the rows that have no distance: "all zeros" or "constant"
    check: Callable[..., None] | None = None  # raises for prepared points outside its domain
    pairwise: Callable[..., Any] | None = None  # of two arrays of rows
    function: Callable[..., float] | None = None  # the caller's own, of two rows
    is_compiled_in_scipy: bool = False
    accepts_booleans: bool = False
    accepts_missing: bool = False
    keywords: str = "w"  # those that it takes
    bound_keywords: Mapping[str, Any] = field(default_factory=dict)  # the caller's keywords

    @property
    def is_quadratic(self) -> bool:
        """Whether a matrix product can replace the reduction."""
        return self.reductions in (SQUARES, _ROOT_OF_SQUARES)

    @property
    def has_root(self) -> bool:
        return self.reductions == _ROOT_OF_SQUARES


def absolute_difference(x: Any, y: Any, previous_result: Any) -> Any:
    return absolute(x - y)


def squared_difference(x: Any, y: Any, previous_result: Any) -> Any:
    difference = x - y
    return difference * difference


def relative_difference(x: Any, y: Any, previous_result: Any) -> Any:
    return divide_or_zero(absolute(x - y), absolute(x) + absolute(y))


def scaled_power(x: Any, y: Any, previous_result: Any) -> Any:
    return power(absolute(x - y) * previous_result, P)


def indicate_difference(x: Any, y: Any, previous_result: Any) -> Any:
    difference = absolute(x - y)
    return where(difference > 0, 1.0, difference)


def absolute_sum(x: Any, y: Any, previous_result: Any) -> Any:
    return absolute(x + y)


def select_larger(x: Any, y: Any, previous_result: Any) -> Any:
    return maximum(x, y)


def indicate_both_present(x: Any, y: Any, previous_result: Any) -> Any:
    product = absolute(x * y)
    return where(product > 0, 1.0, product)


def capped_difference(x: Any, y: Any, previous_result: Any) -> Any:
    difference, product = absolute(x - y), absolute(x * y)
    return where(product > 0, where(difference > 1, 1.0, difference), product)


def get_min_magnitude(x: Any, y: Any) -> Any:
    return where(absolute(x) > absolute(y), absolute(y), absolute(x))


def get_shared_weight(x: Any, y: Any, previous_result: Any) -> Any:
    """Return the denominator's term, for points from `gower.WeightedEncoder`."""
    magnitude = get_min_magnitude(x, y)
    return where(magnitude > 2, magnitude, magnitude * 0.0)


def compute_weighted_difference(x: Any, y: Any, previous_result: Any) -> Any:
    """Return the numerator's term, for points from `gower.WeightedEncoder`."""
    difference, magnitude = absolute(x - y), get_min_magnitude(x, y)
    category_term = where(difference > 0, magnitude, difference)
    numeric_term = where(magnitude > 0, difference * WEIGHT_SCALE, magnitude)
    return where(magnitude > 2, category_term, numeric_term)


def square_root(total: Any, previous_result: Any) -> Any:
    return sqrt(total)


def compute_reciprocal(total: Any, previous_result: Any) -> Any:
    inverse = divide_or_zero(where(total > 0, 1.0, total), total)
    return where(inverse * total > 2, 0.0, inverse)  # 0 where it has overflowed


def divide_or_zero(total: Any, previous_result: Any) -> Any:
    return where(previous_result > 0, total / previous_result, previous_result)


def unscaled_root(total: Any, previous_result: Any) -> Any:
    return divide_or_zero(power(total, INVERSE_P), previous_result)


def make_minkowski_reductions(p: float) -> tuple[CoordinateReduction, ...]:
    """Divide differences by a pair's largest, so that no power overflows or underflows."""
    scale = CoordinateReduction(absolute_difference, compute_reciprocal, largest=True)
    return scale, CoordinateReduction(
        scaled_power, unscaled_root, is_second=True, p=p, is_costly=True
    )


SQUARES = (CoordinateReduction(squared_difference),)
ABSOLUTES = (CoordinateReduction(absolute_difference),)
_ROOT_OF_SQUARES = (CoordinateReduction(squared_difference, square_root),)
_LARGEST = (CoordinateReduction(absolute_difference, largest=True),)
_DIFFERENCE_RATIO = CoordinateReduction(absolute_difference, divide_or_zero, is_second=True)
WEIGHTED_GOWER_REDUCTIONS = (
    CoordinateReduction(get_shared_weight),
    CoordinateReduction(compute_weighted_difference, divide_or_zero, is_second=True),
)
# 1 - cos is half the squared distance between unit vectors, and this form does not cancel.
_make_angular_metric = functools.partial(
    Metric, reductions=SQUARES, degree=2, divisor=lambda d: 2.0
)
_make_scipy_metric = functools.partial(Metric, is_compiled_in_scipy=True)
_make_boolean_metric = functools.partial(Metric, accepts_booleans=True)

METRICS = (
    Metric("euclidean", "l2 euclid eu e", _ROOT_OF_SQUARES),
    Metric("sqeuclidean", "sqeuclid sqe", SQUARES, degree=2),
    _make_scipy_metric("manhattan", "l1 cityblock cblock cb c", ABSOLUTES),
    _make_scipy_metric("chebyshev", "chebychev cheby cheb ch infinity", _LARGEST),
    Metric("minkowski", "pnorm mi m p", _ROOT_OF_SQUARES, keywords="p w"),
    _make_angular_metric(
        "cosine", "cos", transform=transforms.normalize_rows, undefined_for="all zeros"
    ),
    _make_angular_metric(
        "correlation",
        "co",
        transform=transforms.center_and_normalize_rows,
        undefined_for="constant",
    ),
    _make_scipy_metric(
        "hamming",
        "matching hamm ha h",
        (CoordinateReduction(indicate_difference),),
        degree=0,
        divisor=float,
    ),
    _make_scipy_metric(
        "jaccard",
        "jacc ja j",
        (CoordinateReduction(select_larger), _DIFFERENCE_RATIO),
        degree=0,
        transform=transforms.binarize_values,
        accepts_booleans=True,
    ),
    _make_scipy_metric(
        "braycurtis",
        "",
        (CoordinateReduction(absolute_sum), _DIFFERENCE_RATIO),
        0,
        check=check_opposite_rows,
        undefined_for="all zeros",
    ),
    _make_scipy_metric(
        "canberra", "", (CoordinateReduction(relative_difference, is_costly=True),), degree=0
    ),
    Metric("seuclidean", "se s", _ROOT_OF_SQUARES, fit=transforms.fit_standardizer, keywords="V"),
    Metric(
        "mahalanobis", "mahal mah", _ROOT_OF_SQUARES, fit=transforms.fit_whitener, keywords="VI"
    ),
    Metric(
        "gower",
        reductions=(
            CoordinateReduction(indicate_both_present),
            CoordinateReduction(capped_difference, divide_or_zero, is_second=True),
        ),
        degree=0,
        is_rescaled=False,
        fit=gower.fit_encoder,
        check=gower.check_disjoint_rows,
        accepts_missing=True,
        keywords="categorical w",
    ),
    Metric(PRECOMPUTED, keywords=""),
    Metric(
        "jensenshannon",
        "js",
        pairwise=functions.compute_jensenshannon,
        check=functions.check_distributions,
        undefined_for="all zeros",
        keywords="",
    ),
    Metric(
        "haversine",
        pairwise=functions.compute_haversine,
        check=functions.check_radians,
        keywords="",
    ),
    Metric(
        "nan_euclidean",
        pairwise=functions.compute_nan_euclidean,
        accepts_missing=True,
        keywords="missing_values squared",
    ),
    _make_boolean_metric(
        "rogerstanimoto", "sokalmichener"
    ),  # the same formula, whose name SciPy has dropped
    *map(_make_boolean_metric, ("dice", "russellrao", "sokalsneath", "yule")),
)
METRIC_NAMES = tuple(
    metric.name for metric in METRICS if metric.reductions or metric.name == PRECOMPUTED
)
