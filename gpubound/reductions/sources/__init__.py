"""Sources of distance tiles."""
