"""File readers. Every `Format` in a module of this package is discovered at run time."""
