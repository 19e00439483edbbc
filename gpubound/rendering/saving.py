"""Writing a file atomically."""

import contextlib
import uuid
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def open_atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path, whose file replaces ``path`` unless the block raises."""
    path = path.resolve()
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        temporary_path.touch(path.stat().st_mode & 0o777 if path.exists() else 0o666)
        yield temporary_path
        temporary_path.replace(path)
    except OSError as error:
        if error.filename == str(temporary_path):  # a name that would mean nothing to the caller
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(text: str, path: Path) -> None:
    with open_atomic_path(path) as temporary_path:
        temporary_path.write_text(text, "utf-8")
