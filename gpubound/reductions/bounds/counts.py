"""The bound for a cluster count, from a Lagrangian penalty of L / k in a cluster of size k."""

import heapq
import itertools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpubound.engine import raise_if_cancelled
from gpubound.reductions.bounds.constraints import Constraint, SizeRange
from gpubound.reductions.bounds.profile import DUAL_ROUNDING, Choice, Profile

_MAX_SPLITS = 24  # of a range of counts, or of sizes in a summary; each leaves a valid bound
_MAX_STEPS = 100
_PILOT_ROWS = 512
_CHOICE_ERROR = 2.0**-41  # by which a kernel may miss the best column
_SUMMARY_TOLERANCE = 1e-6  # of the dual; a summary is far coarser


def compute_count_bound(profile: Profile, constraint: Constraint) -> float:
    """Split the range of counts with the highest bound, until that is a single count."""
    assert constraint.counts

    def make_heap_entry(counts: SizeRange) -> tuple[float, SizeRange]:
        size_range = constraint.get_size_range(counts[0])
        bound = _solve_dual(profile, size_range, counts).bound
        if counts[1] == 2:
            bound = min(bound, _bound_two_clusters(profile, size_range[0]))
        return -bound, counts

    open_ranges = [make_heap_entry(constraint.counts)]
    for split in range(_MAX_SPLITS):
        if (counts := open_ranges[0][1])[0] == counts[1]:
            break
        heapq.heappop(open_ranges)
        middle = counts[1] - 1 if split == 0 else sum(counts) // 2  # more clusters tend to win
        for part in ((counts[0], middle), (middle + 1, counts[1])):
            heapq.heappush(open_ranges, make_heap_entry(part))
    return -open_ranges[0][0]


def compute_held_out_terms(
    sample: Profile, constraint: Constraint, fit_mask: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, float]:
    """Fit the multiplier on ``fit_mask``, and return the other rows' terms of the bound.

    The mean of the terms over all the points is a bound. The second result is the highest term
    that any point could have. ``weights`` is the number of points that each row represents.
    """
    assert constraint.counts
    size_range, held_out = constraint.size_range, sample.select_rows(~fit_mask)
    _, multiplier, budget = _solve_dual(
        sample.select_rows(fit_mask), size_range, constraint.counts, weights[fit_mask]
    )
    if multiplier < 0:
        held_out = held_out.group_sizes(size_range)
    choice = held_out.choose_sizes(multiplier, *next(held_out.list_ends([size_range])))
    max_credit = max(multiplier * (budget - 1 / size) for size in size_range)
    return choice.bounds + multiplier * (budget - 1 / (choice.ranks + 1)), 1 + max_credit


class _Solution(NamedTuple):
    bound: float
    multiplier: float  # negative if the count must be at least the budget
    budget: float


class _Tangent(NamedTuple):
    """A choice of sizes, with the mean of its bounds and the signed mean of 1 / size."""

    choice: Choice
    gain: float
    usage: float


@dataclass(frozen=True)
class _Problem:
    """Minimize mean(max(bound - L * sign / size)) + L * sign * budget over L >= 0."""

    profile: Profile
    ends: tuple[Choice, Choice]  # of the range of sizes
    budget: float
    sign: int
    weights: np.ndarray | None  # of the rows in each mean, if they are a sample

    def make_tangent(self, choice: Choice) -> _Tangent:
        gain = np.average(choice.bounds.astype(np.float64, copy=False), weights=self.weights)
        return _Tangent(
            choice, gain, self.sign * np.average(1 / (choice.ranks + 1), weights=self.weights)
        )

    def solve_dual(self) -> _Solution:
        row_count, guess = len(self.profile.table), 0.0
        if (step := row_count // _PILOT_ROWS) > 2:
            rows = np.random.default_rng(0).choice(row_count, _PILOT_ROWS * (1 + step // 32), False)
            low, high = (Choice(end.ranks[rows], end.bounds[rows]) for end in self.ends)
            weights = None if self.weights is None else self.weights[rows]
            pilot = replace(
                self, profile=self.profile.select_rows(rows), ends=(low, high), weights=weights
            )
            guess = pilot.minimize_dual(0.0)[1]
        bound, multiplier = self.minimize_dual(guess)
        return _Solution(bound, self.sign * multiplier, self.budget)

    def minimize_dual(self, guess: float) -> tuple[float, float]:
        """Return a bound and its multiplier. Any multiplier is valid, so stopping early is safe.

        A point's size is monotonic in the multiplier, so it lies between those of the brackets.
        """
        (lower, upper), budget = (
            map(self.make_tangent, self.ends[:: self.sign]),
            self.sign * self.budget,
        )
        trials, best, has_lower = [guess / 1.1, guess * 1.1], (np.inf, 0.0), False
        tolerance = 0 if self.profile.is_exact else _SUMMARY_TOLERANCE
        for _ in range(_MAX_STEPS):
            raise_if_cancelled()
            lower_bound = -np.inf
            if trials or not has_lower:
                multiplier = trials.pop(0) if trials else 0.0
            elif lower.usage > upper.usage:  # where the two tangents cross
                multiplier = (lower.gain - upper.gain) / (lower.usage - upper.usage)
                lower_bound = lower.gain + multiplier * (budget - lower.usage)
            else:
                break
            multiplier, brackets = max(multiplier, 0.0), (lower.choice, upper.choice)[:: self.sign]
            tangent = self.make_tangent(
                self.profile.choose_sizes(self.sign * multiplier, *brackets)
            )
            value = tangent.gain + multiplier * (budget - tangent.usage)
            rounding = _CHOICE_ERROR + DUAL_ROUNDING * multiplier * self.budget
            best = min(best, (value + rounding, multiplier))
            if tangent.usage > budget:
                lower, has_lower = tangent, True
                trials = [trial for trial in trials if trial > multiplier]
            else:
                upper, trials = tangent, []
            if value <= lower_bound + rounding + tolerance or not (multiplier or has_lower):
                break
        return best


def _solve_dual(
    profile: Profile, size_range: SizeRange, counts: SizeRange, weights: np.ndarray | None = None
) -> _Solution:
    """Bound under the constraint that the sum of 1 / size over the points is within ``counts``."""
    ends = next(profile.list_ends([size_range]))
    problem = _Problem(profile, ends, counts[1] / profile.n, 1, weights)
    if (at_most := problem.solve_dual()).multiplier > 0:
        return at_most
    budget = counts[0] / profile.n
    if problem.make_tangent(profile.choose_sizes(0.0, *ends)).usage >= budget:
        return at_most  # the points' best sizes satisfy the constraint
    grouped = profile.group_sizes(size_range)
    at_least = _Problem(grouped, next(grouped.list_ends([size_range])), budget, -1, weights)
    return min(at_most, at_least.solve_dual())


def _bound_two_clusters(profile: Profile, min_size: int) -> float:
    """Bound sizes k and n - k: at best, the k points that gain most by it are in the first.

    The range of k with the highest bound is split, until that is a single k.
    """
    n, splits = profile.n, 0
    open_ranges: list[tuple[float, SizeRange]] = [(-1.0, (min_size, n // 2))]
    while splits == 0 or (
        open_ranges[0][1][0] < open_ranges[0][1][1] and (profile.is_exact or splits < _MAX_SPLITS)
    ):
        raise_if_cancelled()
        (first, last), splits = heapq.heappop(open_ranges)[1], splits + 1
        starts = np.unique(np.geomspace(first, last + 1, 5).round().astype(int)).tolist()
        parts = [(low, high - 1) for low, high in itertools.pairwise(starts)]
        bounds = profile.bound_ranges([*parts, *((n - high, n - low) for low, high in parts)])
        for (low, high), small, large in zip(parts, bounds, bounds[len(parts) :], strict=False):
            gains = np.sort(np.partition(small - large, n - high)[n - high :])[::-1]
            total = large.sum() + gains[:low].sum() + gains[low:].clip(0).sum()
            heapq.heappush(open_ranges, (-total / n, (low, high)))
    return -open_ranges[0][0] + DUAL_ROUNDING
