"""What the sections show, read from the scene at most once in a refresh."""

from __future__ import annotations

from functools import cached_property

from ..client.catalog import ModelSelection
from ..logic import Logic
from ..messages import Json
from ..scene.reading import SceneReading
from ..scene.results import Results


class PanelState:
    """The current case, its findings and its reading."""

    def __init__(self, logic: Logic) -> None:
        self._logic = logic
        self.case = logic.case
        self.findings: Json | None = self.case["findings"] if self.case else None
        self.has_maps = bool(self.case and Results(self.case).has_maps)
        self.reading = SceneReading(self.case) if self.case else None

    @property
    def is_idle(self) -> bool:
        """Whether the user is waiting for no task."""
        return self._logic.runner.foreground_task is None

    @property
    def is_up_to_date(self) -> bool:
        """Whether there is a result, and no input has changed since."""
        return self.findings is not None and not self.changes

    @cached_property
    def changes(self) -> list[str]:
        """The titles of the inputs that have changed since the result."""
        return self._logic.changes()

    @cached_property
    def model_selection(self) -> ModelSelection | None:
        """The model that Apply would run; None until the catalog is read."""
        return self._logic.select_model()
