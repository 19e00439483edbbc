"""Accumulators that every implementation shares, written on the array API."""
