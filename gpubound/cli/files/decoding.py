"""Decompression of files, and transcoding of text to UTF-8."""

import bz2
import codecs
import contextlib
import gzip
import logging
import lzma
import math
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpubound.cli.files.guards import require_memory, translate_errors

# In order of precedence. A table has too few letters to distinguish more code pages.
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]
_MAX_NUL_FRACTION = 0.002
MEMORY_PER_BYTE = 6  # peak usage while text is parsed
_CHUNK_BYTES = 1 << 24
_OPENERS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}


def read_text(path: Path, encoding: str | None) -> bytes:
    """Return the content as UTF-8 with LF line endings and no byte order mark."""
    from charset_normalizer import from_bytes

    encodings = [re.sub(r"(?i)[-_]sig$", "", encoding)] if encoding else _ENCODINGS
    matches = from_bytes(
        _read_bytes(path), cp_isolation=encodings, threshold=math.inf, preemptive_behaviour=False
    )
    match = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
    if match is None or (data := str(match).encode()).count(0) > _MAX_NUL_FRACTION * len(data):
        raise ValueError(
            f"the file is not text in {', '.join(encodings)}, nor in a binary format that is "
            "supported; pass its --encoding, or save the data as CSV, Parquet or .npy"
        )
    if match.encoding == "cp1252" and not encoding:
        message = "%s is not UTF-8 and was decoded as Windows-1252; pass --encoding to override"
        logging.getLogger("gpubound").warning(message, path)
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n").removeprefix(codecs.BOM_UTF8)


def _read_bytes(path: Path) -> bytes:
    """Decompress in chunks, and raise before the content exhausts the memory."""
    size, chunks = path.stat().st_size, list[bytes]()
    require_memory(size * MEMORY_PER_BYTE, f"{size / 1e9:.1f} GB of text")
    with _open_decompressed(path) as file:
        while chunk := file.read(max(size, _CHUNK_BYTES)):
            chunks.append(chunk)
            if (total := sum(map(len, chunks))) > size:
                require_memory(total * MEMORY_PER_BYTE, f"{total / 1e9:.1f} GB of text or more")
    return b"".join(chunks)


def read_prefix(path: Path, size: int) -> bytes:
    with _open_decompressed(path) as file:
        return bytes(file.read(size))


@contextlib.contextmanager
def _open_decompressed(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        prefix = file.peek(16)
        opener = next((_OPENERS[magic] for magic in _OPENERS if re.match(magic, prefix)), None)
        if opener:
            with translate_errors("compressed file"), opener(file) as stream:
                yield stream
        elif prefix.startswith(b"PK\x03\x04"):
            with translate_errors(".zip archive of one file"), zipfile.ZipFile(file) as archive:
                yield archive.open(_get_only_member(archive))
        else:
            yield file


def _get_only_member(archive: zipfile.ZipFile) -> str:
    names = [name for name in archive.namelist() if not re.search("^__MACOSX/|/$", name)]
    if len(names) != 1:
        raise ValueError(f"it holds {len(names)} files; extract it, or correct the suffix")
    return names[0]
