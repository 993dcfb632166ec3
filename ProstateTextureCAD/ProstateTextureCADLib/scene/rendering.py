"""Rendering the views once for a whole change to the scene."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import slicer


@contextmanager
def pause_rendering() -> Iterator[None]:
    """Suspend rendering. Slicer would otherwise render each intermediate state, which is slow."""
    with slicer.util.RenderBlocker():
        yield
