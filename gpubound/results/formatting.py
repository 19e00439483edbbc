"""Format numbers and names. Bounds are rounded up, so that the printed value still holds."""

import math
from typing import Any


def format_rounded_up(value: float, decimals: int) -> str:
    """Round up, ignoring an excess of 1/2000 of the last decimal as rounding error."""
    return f"{math.ceil(round(value * 10**decimals, 3)) / 10**decimals:.{decimals}f}"


def format_distinct(first: float, second: float) -> tuple[str, str]:
    """Format two values with three decimals, or as many as distinguish them."""
    decimals = next((k for k in range(3, 7) if round(first, k) != round(second, k)), 7)
    return f"{first:.{decimals}f}", f"{second:.{decimals}f}"


def escape_control_characters(text: str) -> str:
    """Quote user text that a terminal would interpret as control codes."""
    return text if text.isprintable() else repr(text)


def shorten_name(name: Any, max_length: int = 40) -> str:
    """Elide the middle of a long name, since names often differ only at the end."""
    text, end_length = escape_control_characters(str(name)), (max_length - 3) // 2
    return text if len(text) <= max_length else f"{text[:end_length]}...{text[-end_length:]}"


def join_names(names: list[str], max_count: int = 20) -> str:
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(map(escape_control_characters, names[:max_count])) + suffix


def pluralize(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def to_json_value(name: Any) -> Any:
    is_finite = isinstance(name, float) and math.isfinite(name)
    return name if is_finite or isinstance(name, str | int | None) else str(name)


def format_percent_up(fraction: float | None) -> str:
    """Format a guaranteed maximum ``fraction`` as a percentage, rounded up."""
    return "-" if fraction is None else f"{format_rounded_up(100 * fraction, 1)}%"
