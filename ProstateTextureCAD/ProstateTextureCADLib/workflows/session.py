"""The state that outlives a case: the worker, its installation, the models and the review files."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import slicer

from .. import preferences
from ..client.catalog import Catalog, ModelSelection
from ..client.installation import Installation
from ..client.tasks import Job, Steps, Task, TaskRunner
from ..errors import CadError, InputError
from ..scene.case import get_settings
from ..scene.guard import get_guard
from .autosave import Autosave


class Session:
    """A method that needs the engine returns a `Task` at once; its `wait()` returns the result."""

    def __init__(self, installation: Installation | None = None) -> None:
        self.installation = installation or Installation()
        self.runner = TaskRunner(
            self.installation.packages_directory, self.installation.kernel_directory
        )
        self.catalog: Catalog | None = None
        self.autosave = Autosave()
        self._choice: dict[str, Any] = {
            "method": None,
            "model": None,
            "operating_point": "balanced",
        }
        self._temporary_root: Path | None = None
        scene = slicer.mrmlScene
        self._observer = scene.AddObserver(scene.StartCloseEvent, self._on_scene_closing)
        get_guard()

    def close(self) -> None:
        """Stop the worker, and delete the temporary reports."""
        slicer.mrmlScene.RemoveObserver(self._observer)
        self.runner.cancel()
        self.runner.stop_worker()
        if self._temporary_root:
            shutil.rmtree(self._temporary_root, ignore_errors=True)

    def _on_scene_closing(self, *_: Any) -> None:
        self.runner.cancel(lambda task: task.uses_scene)

    @property
    def review_directory(self) -> Path:
        """Where the reviews of studies outside a batch are saved."""
        return self.installation.directory / "reviews"

    def save_reviews(self) -> None:
        """Write the review of each tracked case that has changed. Raises `CadError` on failure."""
        self.autosave.save(self.number_inputs)

    def create_temporary_directory(self) -> Path:
        """Create a directory that lasts until the session closes."""
        self._temporary_root = self._temporary_root or Path(
            tempfile.mkdtemp(prefix="prostate-cad-report-")
        )
        return Path(tempfile.mkdtemp(dir=self._temporary_root))

    def start_task(
        self, title: str, steps: Steps, uses_scene: bool = True, is_background: bool = False
    ) -> Task:
        """Queue `steps` as a task, which fails with a message if the module is not set up."""

        def run_if_installed() -> Steps:
            if not self.installation.has_packages:
                raise CadError("ProstateTextureCAD is not set up yet: press Set up in its panel.")
            return (yield from steps)

        return self.runner.start(title, run_if_installed(), uses_scene, is_background)

    def run_job(self, title: str, job: Job) -> Task:
        """Queue one job as a task that does not depend on the scene."""

        def run_steps() -> Steps:
            return (yield job)

        return self.start_task(title, run_steps(), uses_scene=False)

    def install(self, proxy: str = "", wheels: str = "") -> Task:
        """Install the engine's packages in the private directory, and compile its kernels."""
        steps = self.installation.install(self.runner, proxy, wheels)
        return self.runner.start("Setting up", steps, uses_scene=False)

    def read_catalog(self) -> Task:
        """Start the worker, and list the inputs, methods and models."""
        return self.start_task("Starting", self.read_catalog_steps(), uses_scene=False)

    def read_catalog_steps(self) -> Steps:
        """Read the catalog, and the card of the chosen model, unless they are known."""
        if self.catalog is None:
            catalog = Catalog(**(yield Job("read_catalog")))
            for path in preferences.get_preference("models", []):
                try:
                    catalog.user_models[path] = yield Job("describe_model", {"path": path})
                except InputError:
                    continue  # its drive may be disconnected
            self.catalog = catalog
        if (model := self.choice["model"]) and model not in self.catalog.user_models:
            with suppress(InputError):  # Apply reports the file's error
                self.catalog.user_models[model] = yield Job("describe_model", {"path": model})
        return self.catalog

    @property
    def number_inputs(self) -> list[str]:
        """The names of the number inputs; empty until the catalog is read."""
        return self.catalog.get_input_names("number") if self.catalog else []

    def get_input_title(self, name: str) -> str:
        """Return the panel's name for an input."""
        if self.catalog is None:
            return name
        is_mask = name in self.catalog.get_input_names("segment")
        return (
            "Prostate" if name == "gland" else self.catalog.get_input_title(name)
        ) + " segmentation" * is_mask

    def select_model_for(self, inputs: Collection[str]) -> ModelSelection | None:
        """Return the model that `choice` selects for `inputs`; None until the catalog is read."""
        if self.catalog is None:
            return None
        return self.catalog.select_model(self.choice["method"], self.choice["model"], inputs)

    def add_model(self, path: str | Path) -> Task:
        """Check a model file, list it from now on, and choose it."""

        def run_steps(file: str) -> Steps:
            catalog = yield from self.read_catalog_steps()
            catalog.user_models[file] = yield Job("describe_model", {"path": file})
            card = catalog.user_models[file]["card"]
            preferences.set_preference(
                "models", list(dict.fromkeys([*preferences.get_preference("models", []), file]))
            )
            self.choose(card["method"], file, self.choice["operating_point"])
            return card

        return self.start_task("Reading the model", run_steps(str(Path(path).absolute())), False)

    def choose(
        self,
        method: str | None = None,
        model: str | Path | None = None,
        operating_point: str = "balanced",
    ) -> None:
        """Set what Apply runs: a method's bundled model, or a model file."""
        path = str(Path(model).absolute()) if model else None
        self._choice = {"method": method, "model": path, "operating_point": operating_point}
        get_settings()["choice"] = self._choice

    @property
    def choice(self) -> dict[str, Any]:
        """The method, model and operating point: the scene's, or else the last ones chosen."""
        return get_settings()["choice"] or self._choice
