"""Validating dense, sparse and matrix input, and transferring it to a device."""
