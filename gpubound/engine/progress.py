"""Reporting the progress of a pass."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from gpubound.engine.settings import Progress

_DELAY_SECONDS = 2.0
_MIN_PAIRS = 10**7  # a shorter pass is not worth importing tqdm


@contextlib.contextmanager
def open_progress(
    progress: Progress, label: str, n_rows: int, pairs: int, unit: str = "row"
) -> Iterator[Callable[[int], object]]:
    """Yield a function to call with the number of rows done."""
    if callable(progress):
        yield lambda done: progress(done, n_rows)
    elif progress or (progress is None and pairs > _MIN_PAIRS and _is_interactive()):
        from tqdm import tqdm

        delay = 0 if progress else _DELAY_SECONDS
        with tqdm(total=n_rows, desc=label, unit=unit, delay=delay, leave=bool(progress)) as bar:
            yield lambda done: bar.update(done - bar.n)
    else:
        yield lambda done: None


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
