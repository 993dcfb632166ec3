"""Per-user preferences, stored in Slicer's settings and not in a scene."""

from __future__ import annotations

import json
from typing import Any
from urllib.parse import quote, unquote

import slicer


def get_preference(name: str, default: Any = "") -> Any:
    """Return the JSON value stored as `name`, or `default`."""
    text = slicer.app.userSettings().value(f"ProstateTextureCAD/{name}")
    return json.loads(unquote(text)) if text else default


def set_preference(name: str, value: Any) -> None:
    """Store a JSON value as `name`."""
    # Quoted, since QSettings gives commas and backslashes meanings of their own.
    slicer.app.userSettings().setValue(f"ProstateTextureCAD/{name}", quote(json.dumps(value)))
