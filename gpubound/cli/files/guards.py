"""Memory checks and error translation shared by the readers."""

import contextlib
import zipfile
from collections.abc import Iterator
from pathlib import Path

from gpubound.backends import get_first_line
from gpubound.backends.machine import get_free_memory

_MAX_UNCHECKED_SIZE = 1 << 22
_MAX_SIZE_PER_VALUE = 100


def require_memory(byte_count: float, description: str) -> None:
    if byte_count > (available := get_free_memory()):
        raise MemoryError(
            f"reading {description} needs about {byte_count / 1e9:.1f} GB of memory, but "
            f"{available / 1e9:.1f} GB is free; a .npy file is memory-mapped instead"
        )


def validate_density(size: int, unit: str, value_count: int, advice: str) -> None:
    """Raise if an allocation of ``size`` units is out of proportion to the stored values."""
    if size > max(_MAX_UNCHECKED_SIZE, _MAX_SIZE_PER_VALUE * value_count):
        raise ValueError(f"the file has {size:,} {unit} but only {value_count:,} values; {advice}")


def get_uncompressed_size(path: Path) -> int:
    with zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())


@contextlib.contextmanager
def translate_errors(format_name: str) -> Iterator[None]:
    """Convert the arbitrary exceptions that parsers raise for corrupt input to ValueError."""
    try:
        yield
    except (MemoryError, ImportError, PermissionError):
        raise
    except Exception as error:
        raise ValueError(
            f"the file is not a valid {format_name}: {get_first_line(error)}"
        ) from error
