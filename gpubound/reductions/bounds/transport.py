"""The bound for specified cluster sizes, from a dual variable for each size's capacity.

Any dual variables give a bound. Newton's method minimizes a smoothed dual, whose temperature is
lowered in stages.
"""

from typing import NamedTuple

import numpy as np

from gpubound.engine import raise_if_cancelled
from gpubound.reductions.bounds.profile import DUAL_ROUNDING

_COOLING = 4  # the ratio of successive temperatures
_MAX_STAGES = 40
_MAX_STEPS = 12  # at one temperature
_PILOT_STAGES, _PILOT_ROWS = 4, 1024  # at these high temperatures, a sample of rows suffices
_MIN_PILOT_CAPACITY = 8  # of each size
_MAX_STEP_LENGTH = 3  # of a dual variable, in temperatures
_CHUNK_VALUES = 2**17


class _SmoothedDual(NamedTuple):
    bound: float
    value: float
    smoothing_gap: float  # the mean loss from replacing the maximum by a softmax
    residual: np.ndarray  # each size's fraction of the points, minus that of the capacity
    hessian: np.ndarray


def compute_transport_bound(
    table: np.ndarray, weights: np.ndarray, capacities: np.ndarray
) -> float:
    """Bound the mean of weight * table entry over all assignments that fill ``capacities``."""
    tolerance = 1e-12 if table.size <= 2**16 else 1e-7 if table.size <= 2**20 else 1e-4
    if table.dtype == np.float32:  # it is from summaries, whose own error is larger
        tolerance = max(tolerance, 1e-5)
    fractions, centres = capacities / len(table), table.mean(axis=0) * weights
    temperature = float(((table.max(axis=0) - table.min(axis=0)) * weights).max()) + tolerance
    duals, previous, bound = centres - temperature * np.log(fractions), centres, np.inf
    sample, max_residual = table, 0.01 * np.minimum(fractions, np.sqrt(fractions / len(table)))
    if len(table) > 2 * _PILOT_ROWS and fractions.min() * _PILOT_ROWS > _MIN_PILOT_CAPACITY:
        sample = table[np.random.default_rng(0).choice(len(table), _PILOT_ROWS, replace=False)]
    for stage in range(_MAX_STAGES):
        rows = table if stage >= _PILOT_STAGES else sample
        current = _evaluate_dual(rows, weights, fractions, duals, temperature)
        stage_bound = current.bound
        for _ in range(_MAX_STEPS):
            if (np.abs(current.residual) <= max_residual).all():
                break
            damping = np.diag(np.abs(current.residual) / _MAX_STEP_LENGTH + 1e-9 * fractions)
            step = temperature * np.linalg.solve(current.hessian + damping, current.residual)
            for length in (1, 1 / 4, 1 / 16):
                trial = _evaluate_dual(rows, weights, fractions, duals + length * step, temperature)
                stage_bound = min(stage_bound, trial.bound)
                if trial.value <= current.value:
                    break
            else:
                break
            current, duals = trial, duals + length * step
        if rows is table:
            bound = min(bound, stage_bound)
            if current.smoothing_gap <= tolerance and temperature <= 1e3 * tolerance:
                break
        # The optimal dual variables are nearly linear in the temperature.
        drift = (duals - previous) / _COOLING if stage else (centres - duals) * (1 - 1 / _COOLING)
        previous, duals, temperature = duals, duals + drift, temperature / _COOLING
    return bound


def _evaluate_dual(
    table: np.ndarray,
    weights: np.ndarray,
    fractions: np.ndarray,
    duals: np.ndarray,
    temperature: float,
) -> _SmoothedDual:
    (n, count), best, log_totals, smoothing_gap = table.shape, 0.0, 0.0, 0.0
    demand, overlap = np.zeros(count), np.zeros((count, count))
    step = max(256, _CHUNK_VALUES // count)
    for start in range(0, n, step):
        raise_if_cancelled()
        scores = np.multiply(table[start : start + step].T, weights[:, None], order="C")
        scores -= duals[:, None]
        largest = scores.max(axis=0)
        scores -= largest
        scores *= 1 / temperature
        softmax = np.exp(np.maximum(scores, -60, out=scores))  # lower is slow, and negligible
        totals = softmax.sum(axis=0)
        softmax *= 1 / totals
        best, log_totals = best + largest.sum(), log_totals + np.log(totals).sum()
        smoothing_gap -= np.einsum("ij,ij->", softmax, scores)
        demand += softmax.sum(axis=1)
        overlap += softmax @ softmax.T
    bound = best / n + duals @ fractions
    rounding = DUAL_ROUNDING * (1 + np.abs(duals) @ fractions) * np.sqrt(1 + n / step)
    value, hessian = bound + temperature * log_totals / n, (np.diag(demand) - overlap) / n
    return _SmoothedDual(
        bound + rounding, value, temperature * smoothing_gap / n, demand / n - fractions, hessian
    )
