"""Resolving and loading cases, and the one loop over them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from ..common.errors import InputError
from ..io.annotations import read_training_set
from ..io.reviews import intersect_masks
from ..io.tables import CaseRow, read_cases
from ..loading import load_study
from ..study import REQUIREMENT_LABELS, Study, list_satisfied_requirements
from ..volume import Volume
from .executors import TaskExecutor

CaseSource = str | Path | Sequence[CaseRow]  # or a pandas DataFrame


class WorkItem(Protocol):
    """A case, or a group of cases such as one patient's visits."""

    @property
    def error(self) -> str | None:
        """The reason why it cannot be processed, if one is already known."""


@dataclass(frozen=True)
class CaseOutcome[C, T]:
    """The return `value` or the `error` of processing `case`, the `index`-th of its list."""

    index: int
    case: C
    value: T | None = None
    error: Exception | None = None

    @property
    def message(self) -> str:
        """The error, prefixed with the case's table and row; empty on success."""
        if self.error is None:
            return ""
        location = self.case.location if isinstance(self.case, CaseRow) else ""
        return ": ".join(filter(None, (location, format_error(self.error))))


def process_cases[C: WorkItem, T](
    executor: TaskExecutor,
    stage: str,
    function: Callable[..., T],
    cases: Sequence[C],
    *arguments: Any,
) -> Iterator[CaseOutcome[C, T]]:
    """Call `function(case, *arguments)` for each case. An exception fails only its own case.

    Parameters
    ----------
    executor : TaskExecutor
    stage : str
        Prefix of the progress messages.
    function : callable
    cases : sequence
        A case with an `error` fails with InputError, and `function` is not called for it.
    *arguments
        Passed to every call.

    Yields
    ------
    CaseOutcome
        One per case, in order of completion.
    """
    valid_indices = []
    for index, case in enumerate(cases):
        if case.error:
            yield CaseOutcome(index, case, error=InputError(case.error))
        else:
            valid_indices.append(index)
    tasks = [(cases[index], *arguments) for index in valid_indices]
    for task_index, result in executor.iter_results(stage, function, tasks):
        index = valid_indices[task_index]
        if isinstance(result, Exception):
            yield CaseOutcome(index, cases[index], error=result)
        else:
            yield CaseOutcome(index, cases[index], result)


def collect_outcomes[C: WorkItem, T](
    executor: TaskExecutor,
    stage: str,
    function: Callable[..., T],
    cases: Sequence[C],
    *arguments: Any,
) -> list[CaseOutcome[C, T]]:
    """Run `process_cases` to completion, and return its outcomes in the order of `cases`.

    Parameters
    ----------
    executor, stage, function, cases, *arguments
        As for `process_cases`.
    """
    outcomes = process_cases(executor, stage, function, cases, *arguments)
    return sorted(outcomes, key=lambda outcome: outcome.index)


def format_error(error: Exception) -> str:
    """Return an exception's message, prefixed with its type unless it is an InputError."""
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def resolve_cases(source: CaseSource) -> list[CaseRow]:
    """Return the cases of a source.

    Parameters
    ----------
    source : str, Path, pandas.DataFrame or sequence of CaseRow
        A case table, a training set's directory, or the cases themselves.

    Raises
    ------
    InputError
        If the source cannot be read, is of another type, or repeats a case name.
    """
    if isinstance(source, str | Path):
        return read_training_set(source) if Path(source).is_dir() else read_cases(source)
    if hasattr(source, "to_csv"):
        return read_cases(source)
    cases: list[Any] = list(source) if isinstance(source, Sequence) else [source]
    if not all(isinstance(case, CaseRow) for case in cases):
        raise InputError(
            "cases must be a case table's path, a DataFrame, a training set's directory or a list "
            f"of CaseRow, not this {type(source).__name__}."
        )
    if len({case.name for case in cases}) < len(cases):
        raise InputError("Two of the cases have the same name.")
    return cases


def load_case(case: CaseRow) -> tuple[Study, float | None]:
    """Load a case's study.

    Parameters
    ----------
    case : CaseRow

    Returns
    -------
    study : Study
        With several readers, its lesion is the intersection of their masks.
    reader_dice : float or None
        The mean Dice between the readers.
    """
    if not case.readers:
        return load_study(**case.inputs), case.reader_dice
    masks = []
    for reader in case.readers:
        study = load_study(**case.inputs, lesion=reader)
        assert study.lesion is not None
        masks.append(study.lesion.array)
    lesion, reader_dice = intersect_masks(masks)
    return replace(study, lesion=Volume(lesion, study.image.grid)), reader_dice


def get_available_inputs(case: CaseRow) -> tuple[str, ...]:
    """Return the input requirements that a case meets. Reads its files if `requires_loading`."""
    if requires_loading(case):
        study = load_case(case)[0]
        return tuple(need for need in REQUIREMENT_LABELS if study.select_inputs(need))
    names = [name for name, value in case.inputs.items() if value is not None]
    return list_satisfied_requirements(names + ["lesion"] * bool(case.readers))


def requires_loading(case: CaseRow) -> bool:
    """Return whether the case has a DICOM study or DTI file, whose content its name omits."""
    return any(case.inputs.get(name) is not None for name in ("dicom", "dti"))
