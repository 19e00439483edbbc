"""The declaration of a file format, and the arguments of its reader."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

LAYOUT_OPTIONS = "header decimal skip_rows"  # apply to every format that is read as text


@dataclass(frozen=True)
class ReadOptions:
    header: bool | None = None
    decimal: str | None = None
    skip_rows: int = 0
    encoding: str | None = None
    sheet: str | None = None
    embedding: str | None = None
    separator: str | None = None  # a character, or its name


class File(NamedTuple):
    path: Path
    options: ReadOptions = ReadOptions()
    labels: Sequence[str] = ()  # names or wildcards of the label columns


class Text(NamedTuple):
    data: bytes  # UTF-8
    separator: str | None  # None if it must be detected


@dataclass(frozen=True)
class Format:
    """A file format. ``kind`` determines the return type of ``read``.

    text: `Text`, whose layout is then detected.
    typed: `Cells`, with the names and types that the file stores.
    array: `AnnotatedArray`, with only values.
    annotated: `AnnotatedArray`, with the requested label columns.
    """

    read: Callable[[File], Any]
    name: str  # for messages, with its article
    kind: Literal["text", "typed", "array", "annotated"]
    suffixes: str = ""  # space-separated
    signature: bytes | None = None  # a pattern for the first bytes, used if no suffix matches
    options: str = ""  # the applicable fields of `ReadOptions`, space-separated


def file_format(*args: Any, **kwargs: Any) -> Callable[[Callable[[File], Any]], Format]:
    """Turn a reader into a `Format`.

    Format detection imports every module in ``formats``, so import heavy libraries in the reader.
    """
    return lambda read: Format(read, *args, **kwargs)
