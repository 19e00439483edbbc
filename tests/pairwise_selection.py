"""Choose a few cases of a parametrised test that still cover every value, or every pair of values.

A test marked ``pairwise`` is a cross product of parameters that is too large for every run. NumPy's
two implementations keep enough cases to cover every pair of values, such as each metric with each
kind of data. Torch's CPU and array-api-strict only repeat the array API implementation, and
Triton's interpreter is slow, so they cover every single value. ``pairwise(strength=N)`` selects
single values (1) or pairs (2) on every backend. ``--every-case`` turns the selection off.
"""

import itertools
from collections import defaultdict

CONFIG_FIXTURES = ("backend_config", "gpu_config", "triton_config")
_PAIRWISE_CONFIGS = (None, "numpy-plain", "numpy-tuned")  # None: no backend fixture


def get_config_name(item):
    """Return the name of a test case's backend configuration, or None."""
    values = item.callspec.params if hasattr(item, "callspec") else {}
    return next((values[name] for name in CONFIG_FIXTURES if name in values), None)


def select_covering(cases, strength):
    """Return the indices of cases that cover every combination of ``strength`` values."""
    combinations = [set(itertools.combinations(enumerate(c), min(strength, len(c)))) for c in cases]
    uncovered, selected = set().union(*combinations), []
    while uncovered:
        gains = [len(covered & uncovered) for covered in combinations]
        # Ties are broken from a moving start, or the first value of each parameter would dominate.
        start = len(selected) * (len(cases) * 5 // 8 + 1)
        order = [(start + step) % len(cases) for step in range(len(cases))]
        selected.append(max(order, key=gains.__getitem__))
        uncovered -= combinations[selected[-1]]
    return selected


def _get_values(item):
    """Return a value for each ``parametrize`` mark: its id, since arrays are not hashable."""
    names = [mark.args[0] for mark in item.iter_markers("parametrize")]
    names = [[group] if isinstance(group, str) else group for group in names]
    return [tuple(id(item.callspec.params[name]) for name in group) for group in names]


def find_redundant(items):
    """Return the cases of marked tests that need not run. GPU cases always run."""
    groups, dropped = defaultdict(list), set()
    for item in items:
        if item.get_closest_marker("pairwise") and not item.get_closest_marker("gpu"):
            groups[item.function, get_config_name(item)].append(item)
    for (_, config_name), cases in groups.items():
        default = 2 if config_name in _PAIRWISE_CONFIGS else 1
        strength = cases[0].get_closest_marker("pairwise").kwargs.get("strength", default)
        selected = select_covering([_get_values(case) for case in cases], strength)
        dropped |= set(cases) - {cases[index] for index in selected}
    return dropped
