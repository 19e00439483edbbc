"""Formatting row indices for error messages."""

import numpy as np


def format_rows(mask: np.ndarray, order: np.ndarray | None) -> str:
    """Format the input indices of the rows in ``mask``. Return "" if there are none.

    ``order`` has the input index of each row, or is None for the identity.
    """
    rows = np.flatnonzero(mask) if order is None else np.sort(order[mask])
    suffix = f" and {len(rows) - 5} more" if len(rows) > 5 else ""
    return f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows[:5]))}{suffix}" * (len(rows) > 0)
