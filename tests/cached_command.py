"""A fixture for the test packages that run the command line hundreds of times."""

from functools import cache

import pytest
import typer.main

_get_cached_command = cache(typer.main.get_command)


@pytest.fixture(autouse=True)
def reuse_command(monkeypatch):
    """Build Typer's command tree once: for a small input, that is half of a run's CPU time."""
    monkeypatch.setattr(typer.main, "get_command", _get_cached_command)
