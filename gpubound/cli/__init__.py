"""The command line."""

from gpubound.cli.commands import main

__all__ = ["main"]
