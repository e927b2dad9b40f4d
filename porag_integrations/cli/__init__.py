"""The `porag` command. Commands import the core only when they run, so that `--help` is quick."""

from .app import main

__all__ = ["main"]
