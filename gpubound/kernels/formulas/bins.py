"""The summary of a row of distances, for every implementation. See docs/bounds.md.

A row is divided by its mean. Its summary is the nearest distance, the farthest and the first edge,
then the count of each bin, then the sum of each bin. Bin 0 has the values below the first edge, so
any first edge is valid. It is the next distance above the nearest, since a duplicate of the point
would otherwise widen every bin. The other bins divide the float32 bit patterns evenly, so they are
nearly even in the logarithm. One int64 holds a bin's count and its sum in fixed point, so the order
of the additions does not change the result.
"""

from typing import Any

from numpy import maximum, minimum

BIN_COUNT = 128
HEADER_LENGTH = 3  # values before the counts
SUMMARY_LENGTH = HEADER_LENGTH + 2 * BIN_COUNT
MIN_EDGE = 2.0**-12  # smaller values share the first bin, since b is at least the mean


def get_summary_dtype(distance_dtype: str, row_length: int) -> str:
    """Return a type that holds every count exactly."""
    return distance_dtype if row_length <= 2**24 else "float64"


def get_edge_error(bit_range: Any) -> Any:
    """Return the maximum relative distance by which rounding puts a value outside its bin.

    Under 16 roundings are relative to the value, and under 8 to its offset from the first edge.
    """
    return 2.0**-20 + 2.0**-44 * bit_range


def get_entry_layout(row_length: int, tile_width: int) -> tuple[int, int]:
    """Return the bits of an entry's count, and the fractional bits of its sum."""
    count_bits = tile_width.bit_length()
    return count_bits, min(30, 62 - count_bits - row_length.bit_length())


def get_bins_per_bit(first_bits: Any, last_bits: Any) -> Any:
    return (BIN_COUNT - 1) / (last_bits - first_bits + 1)


def find_bin(bit_offset: Any, bins_per_bit: Any, limits: Any) -> Any:
    """Return a number whose integer part is the bin. ``bit_offset`` is from the first edge.

    ``limits`` is (0, 1, the last bin) in float32, since a literal would widen the arithmetic.
    """
    return minimum(maximum(bit_offset * bins_per_bit + limits[1], limits[0]), limits[2])
