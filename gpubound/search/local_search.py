"""Local search: moving points while the score increases."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpubound.search.distance_access import OnDemandDistances
from gpubound.search.gains import compute_exact_gains, estimate_gains
from gpubound.search.partition import Moves, Partition

_MIN_REASSIGNMENT_GAIN = 1e-3  # a smaller gain ends the reassignment phase
_MAX_CATCH_UP_STEPS = 6  # steps with the last gain, within which the target must be reachable
_ACTIVE_FRACTION, _MIN_ACTIVE_POINTS = 1 / 6, 100
_MAX_EXCHANGES = 3
_TEMPERATURES = (0.3, 0.05)  # of the soft minimum, relative to b
_MIN_SMOOTHED_FRACTION = 1 / 2000  # of the points; a smaller batch ends a temperature
_MIN_EXACT_MOVES, _EXACT_VALUES = 16, 2**12


@dataclass(frozen=True)
class LocalSearch:
    access: OnDemandDistances
    min_size: int  # of a cluster
    max_work: float
    on_step: Callable[[], object] = lambda: None

    def _has_budget(self) -> bool:
        self.on_step()
        return self.access.work < self.max_work

    def find_optimum(self, start: Partition, target_score: float = -1.0) -> Partition:
        """Improve ``start``, and stop early if the gains are too small for ``target_score``."""
        current, all_points = self._reassign_points(start), np.arange(self.access.n)
        # Steps evaluate only points near a boundary, and all points once those give no gain.
        active = self._select_active(np.argsort(current.silhouettes, kind="stable"))
        batch_size = len(all_points)
        while self._has_budget():
            gains = estimate_gains(self.access, current, active)
            moves, order, total_gain = self._rank_moves(current, active, gains)
            candidate, batch_size = self._try_batches(current, moves, max(8, 2 * batch_size), 3)
            reachable_gain = _MAX_CATCH_UP_STEPS * total_gain / len(all_points)
            if candidate is None and target_score - current.score > reachable_gain:
                break
            candidate = candidate or self._try_exact_moves(current, active[order], gains, order)
            candidate = candidate or self._try_exchanges(current, active, gains)
            is_all_active = len(active) == len(all_points)
            if candidate is None:
                if is_all_active or self._count_affordable_rows() < len(all_points):
                    break
                active = all_points
                continue
            step_gain = candidate.score - current.score
            if target_score - candidate.score > _MAX_CATCH_UP_STEPS * step_gain:
                return candidate
            if is_all_active:
                active = self._select_active(order, 2 * len(moves.points))
            current = candidate
        return current

    def ascend_smoothed(self, start: Partition) -> Partition:
        """Apply large batches of the moves that a smoothed score favors, while the score increases.

        Where many points have two equally near clusters, as when a group is split in two, the exact
        gains hold for only a few moves at a time.
        """
        current, n = self._reassign_points(start), self.access.n
        min_moves = max(3, int(n * _MIN_SMOOTHED_FRACTION))
        for temperature in _TEMPERATURES:
            batch_size = n
            while self._has_budget():
                active = self._select_active(np.argsort(current.silhouettes, kind="stable"))
                gains = estimate_gains(self.access, current, active, temperature)
                moves = self._rank_moves(current, active, gains)[0]
                candidate, batch_size = self._try_batches(current, moves, 2 * batch_size, min_moves)
                if candidate is None:
                    break
                current = candidate
        return current

    def _rank_moves(
        self, current: Partition, points: np.ndarray, gains: np.ndarray
    ) -> tuple[Moves, np.ndarray, float]:
        """Return the improving moves, best first, the order of ``points``, and the total gain."""
        can_leave = current.other_member_counts[points] >= self.min_size
        best_gains = np.where(can_leave, gains.max(axis=0), -np.inf)
        order = np.argsort(-best_gains, kind="stable")
        improving = order[: np.count_nonzero(best_gains > 0)]
        moves = Moves(points[improving], gains[:, improving].argmax(axis=0))
        return moves, order, float(best_gains[improving].sum())

    def _reassign_points(self, current: Partition) -> Partition:
        """Move the points with negative silhouettes to their neighbours, as in k-means."""
        while self._has_budget():
            (points,) = np.nonzero(current.silhouettes < 0)
            if len(points) <= self.access.n // 200:
                break
            points = points[np.argsort(current.silhouettes[points], kind="stable")]
            moves = current.filter_moves(Moves(points, current.neighbours[points]), self.min_size)
            candidate = self.access.apply_moves(current, moves)
            if candidate.score < current.score + _MIN_REASSIGNMENT_GAIN:
                return candidate if candidate.is_better_than(current) else current
            current = candidate
        return current

    def _count_affordable_rows(self) -> int:
        return int((self.max_work - self.access.work) / self.access.row_cost)

    def _select_active(self, ranked: np.ndarray, min_count: int = 0) -> np.ndarray:
        count = max(min_count, int(_ACTIVE_FRACTION * len(ranked)))
        count = min(count, self._count_affordable_rows() // 2)
        return np.sort(ranked[: max(_MIN_ACTIVE_POINTS, count)])

    def _try_exact_moves(
        self, current: Partition, ranked: np.ndarray, gains: np.ndarray, columns: np.ndarray
    ) -> Partition | None:
        """Evaluate the best moves exactly. ``columns`` index ``gains`` for the ranked points."""
        count = max(_MIN_EXACT_MOVES, _EXACT_VALUES // self.access.n)
        estimates = gains[:, columns[:count]]
        estimates[:, current.other_member_counts[ranked[:count]] < self.min_size] = -np.inf
        indices = np.argsort(-estimates, axis=None, kind="stable")[:count]
        indices = indices[estimates.take(indices) > -np.inf]
        targets, ranks = np.unravel_index(indices, estimates.shape)
        if not len(targets):
            return None
        exact = compute_exact_gains(self.access, current, moves := Moves(ranked[ranks], targets))
        moves = moves.select_moves(np.argsort(-exact, kind="stable")[: np.count_nonzero(exact > 0)])
        first_indices = np.sort(np.unique(moves.points, return_index=True)[1])
        return self._try_batches(current, moves.select_moves(first_indices), count, min_moves=1)[0]

    def _try_exchanges(
        self, current: Partition, points: np.ndarray, gains: np.ndarray
    ) -> Partition | None:
        """Exchange two points, since a cluster of ``min_size`` cannot only lose one."""
        origins, exchanges = current.labels[points], []
        has_min_size = current.sizes[origins] == self.min_size
        leaving_gains = np.where(has_min_size, gains.max(axis=0), -np.inf)
        for outgoing in np.argsort(-leaving_gains, kind="stable")[:_MAX_EXCHANGES]:
            target = gains[:, outgoing].argmax()
            can_join = (current.sizes[origins] > self.min_size) | (origins == target)
            joining_gains = np.where(can_join, gains[origins[outgoing]], -np.inf)
            if (gain := leaving_gains[outgoing] + joining_gains.max()) > 0:
                pair = points[[outgoing, joining_gains.argmax()]]
                exchanges.append((gain, Moves(pair, np.array([target, origins[outgoing]]))))
        for _, moves in sorted(exchanges, key=lambda exchange: -exchange[0]):
            if (candidate := self.access.apply_moves(current, moves)).is_better_than(current):
                return candidate
        return None

    def _try_batches(
        self, current: Partition, moves: Moves, size: int, min_moves: int
    ) -> tuple[Partition | None, int]:
        """Apply the first ``size`` moves together, halving ``size`` until the score increases."""
        moves = current.filter_moves(moves, self.min_size)
        size = min(size, len(moves.points))
        while size >= min_moves:
            candidate = self.access.apply_moves(current, moves.select_moves(slice(size)))
            if candidate.is_better_than(current):
                return candidate, size
            size //= 2
        return None, size
