"""Upper bounds on the silhouette. docs/bounds.md proves them."""

from gpubound.reductions.accumulators.sorting import list_quotients
from gpubound.reductions.bounds.constraints import Constraint, read_constraint
from gpubound.reductions.bounds.plan import Plan, UpperBound
from gpubound.reductions.bounds.points import compute_point_bounds
from gpubound.reductions.bounds.profile import get_discretization_error
from gpubound.reductions.bounds.solve import (
    cap_by_exact_bound,
    compute_mean_bound,
    make_matching_constraints,
    reconcile_bounds,
)
