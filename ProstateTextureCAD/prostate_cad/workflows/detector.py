"""One model selection for all the studies of a run, and the archiving of outdated results."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

from ..common.errors import InputError
from ..io.hashing import hash_case, hash_engine, hash_json
from ..io.output import list_written_files
from ..io.tables import CaseRow
from ..methods.registry import resolve_model, select_bundled_variant, select_model
from ..pipeline.detection import run_detection
from ..pipeline.model import Model
from ..pipeline.prediction import check_operating_point
from ..pipeline.result import Result
from ..study import NUMBER_INPUTS, Study

OUTDATED_DIRECTORY_NAME = "outdated"


@dataclass(frozen=True)
class Detector:
    """A fixed `model`, or a `method` whose bundled variant is selected for each study."""

    method: str | None
    model: Model | None
    model_file: str | None
    operating_point: str

    @classmethod
    def from_options(
        cls, method: str | None, model: Model | str | Path | None, operating_point: str
    ) -> Detector:
        """Resolve the options of `detect`. Raises InputError if they would fail every study."""
        check_operating_point(operating_point)
        model_file = None
        if isinstance(model, str | Path):
            model_file = str(Path(model).absolute() if Path(model).exists() else model)
        if model is not None:
            model = resolve_model(method, model)
        elif method:
            select_bundled_variant(method)
        return cls(method, model, model_file, operating_point)

    def detect(self, study: Study) -> Result:
        """Run detection on `study`."""
        model = select_model(study, self.method, self.model)
        return run_detection(study, model, self.operating_point)

    def compute_cache_key(self, case: CaseRow) -> str:
        """Hash all that a case's result depends on. Raises InputError for an invalid row.

        A case with an input in memory gets a random key, so it is never taken to be unchanged.
        """
        if case.error:
            raise InputError(case.error)
        sources = [value for name, value in case.inputs.items() if name not in NUMBER_INPUTS]
        if not all(map(_is_file_source, sources)):
            return uuid4().hex
        model_key = self.model.hash if self.model else self.method
        return hash_json(hash_engine(), model_key, self.operating_point, hash_case(case))

    def to_json(self) -> dict[str, Any]:
        """Return the settings that `worklist.json` records."""
        name = self.model and self.model.name
        return {"method": self.method, "model": name, "operating_point": self.operating_point}


def archive_result(directory: Path, kind: str, completion_file: str) -> str:
    """Move the files of the last run of `kind` into `outdated/`, starting with `completion_file`.

    Returns a sentence to append to the case's message, or "" if there was no result.
    """
    archive = directory / OUTDATED_DIRECTORY_NAME
    try:
        names = list_written_files(directory, kind) if directory.is_dir() else []
        for name in sorted(names, key=lambda name: name != completion_file):
            (archive / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).replace(archive / name)
    except OSError:
        return " Its directory holds an outdated result, which could not be moved."
    return f" Its earlier result is now in {OUTDATED_DIRECTORY_NAME}/." if names else ""


def _is_file_source(value: object) -> bool:
    paths = value if isinstance(value, list | tuple) else [value]
    return all(isinstance(path, str | Path | None) for path in paths)
