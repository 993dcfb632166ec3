"""A trained model: a method's fit, its calibration and its card."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from .. import __version__
from ..io.output import write_atomically
from ..learning.calibration import Calibration
from ..learning.storage import serialise_archive
from .contract import Fit, Method
from .settings import get_settings


@dataclass(frozen=True, eq=False, repr=False)
class Model[F: Fit]:
    """A method with its settings, what it learned, and the card that describes both."""

    method: Method[F]
    card: Mapping[str, Any]
    fit: F
    calibration: Calibration
    file_hash: str | None = None  # of the file that it was read from

    @classmethod
    def create(
        cls, method: Method[F], fit: F, calibration: Calibration, **card_entries: Any
    ) -> Model[F]:
        """Create a model and its card.

        Parameters
        ----------
        method : Method
        fit : Fit
        calibration : Calibration
        **card_entries
            Further JSON values for the card.

        Returns
        -------
        Model
        """
        card = {
            "name": f"{method.name}.{method.variant}",
            "method": method.name,
            "designs_tried": method.source.designs_tried,
            "made_with": __version__,
            "region": method.region,
            "gives": method.output_level,
            "needs": list(method.required_inputs),
            "settings": get_settings(method),
            "features": list(fit.names),
            "thresholds": dict(calibration.thresholds),
            "fit": dict(method.summarise_fit(fit)),
        }
        return cls(method, card | card_entries, fit, calibration)

    def __repr__(self) -> str:
        return f"<Model {self.name}>"

    @property
    def name(self) -> str:
        return self.card["name"]

    @property
    def settings(self) -> dict[str, Any]:
        return get_settings(self.method)

    @cached_property
    def hash(self) -> str:
        """SHA-256 of the model's file."""
        return self.file_hash or hashlib.sha256(self._serialise()).hexdigest()

    def update_card(self, **card_entries: Any) -> Model:
        """Return a copy with `card_entries` added to the card."""
        return replace(self, card={**self.card, **card_entries}, file_hash=None)

    def save(self, path: str | Path) -> None:
        """Write the model to `path` atomically, as one `.npz` file."""
        write_atomically(Path(path), self._serialise())

    def _serialise(self) -> bytes:
        return serialise_archive(self.card, {"fit": self.fit, "calibration": self.calibration})
