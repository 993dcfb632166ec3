"""The bundled anatomy models, each read on first use."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

from ..learning.storage import locate_bundled_file, read_archive
from .segmenter import AnatomySegmenter
from .zones import Parabola

MODEL_DIRECTORY = Path(__file__).with_name("models")
SEGMENTER_PATH = MODEL_DIRECTORY / "segmenter.npz"
PARABOLA_PATH = MODEL_DIRECTORY / "parabola.npz"


def load_segmenter() -> AnatomySegmenter:
    """Load the ensemble of U-Nets that segments the gland and the PZ."""
    return _load_segmenter(locate_bundled_file(SEGMENTER_PATH))


def load_parabola() -> Parabola:
    """Load the constants of the parabolic PZ."""
    return _read_content(locate_bundled_file(PARABOLA_PATH))


@cache
def _load_segmenter(path: Path) -> AnatomySegmenter:
    return AnatomySegmenter(_read_content(path))


@cache
def _read_content(path: Path) -> Any:
    return read_archive(path)[1]
