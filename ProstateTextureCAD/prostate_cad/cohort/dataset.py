"""From cases to cached features, computed once per case for all folds and methods."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csgraph

from ..common.errors import InputError
from ..execution.cache import open_cache
from ..execution.cases import (
    CaseSource,
    get_available_inputs,
    load_case,
    process_cases,
    requires_loading,
    resolve_cases,
)
from ..execution.executors import TaskExecutor
from ..io.hashing import hash_case, hash_engine, hash_image, hash_json
from ..io.output import hash_file
from ..io.tables import CaseRow
from ..learning.storage import MODEL_OVERLAY_VARIABLE
from ..loading import load_required_series
from ..methods.registry import METHODS
from ..pipeline.contract import Method
from ..pipeline.detection import extract_study_features, prepare_anatomy
from ..pipeline.settings import get_feature_settings
from ..study import REQUIREMENT_LABELS, Study
from .clinical import MISSING_VALUE
from .experiments import Experiment
from .feature_cache import CachedExample, FeatureMetadata, read_feature_metadata, write_features
from .scoring import GroundTruth

MAX_GROUPS = 100  # distinct values of one grouping column
_MAX_LISTED_CASES = 10
_NO_LABEL = "it has no label: give it a lesion mask, or 0 or 1 in the cancer column"

# A cache entry with its metadata, an error, or None if the case lacks the experiment's inputs.
_Extraction = tuple[Path, FeatureMetadata] | InputError | None


class Cohort:
    """The labelled cases of one training or evaluation run.

    Parameters
    ----------
    cases : CaseSource
    executor : TaskExecutor
    cache_root : str or Path, optional
        The parent directory of the feature cache.
    skip_unusable : bool
        Exclude a case that cannot be read, instead of raising InputError.
    group_by : sequence of str
        Columns of the case table by which to report subgroups.

    Attributes
    ----------
    excluded_cases : dict
        The reason for each exclusion, by case name.
    groups : dict
        For each column of `group_by`, each case's value.
    notes, flags : list of str
        Remarks on the cohort, and reasons to doubt all of its metrics.
    """

    def __init__(
        self,
        cases: CaseSource,
        executor: TaskExecutor,
        cache_root: str | Path | None = None,
        skip_unusable: bool = False,
        group_by: Sequence[str] = (),
    ) -> None:
        self.cases, self.executor = resolve_cases(cases), executor
        self._skip_unusable = skip_unusable
        self.excluded_cases: dict[str, str] = {}
        self.notes: list[str] = []
        self.flags: list[str] = []
        self._reject_cases([(case, case.error) for case in self.cases if case.error])
        self.groups = {column: _read_group_column(self.cases, column) for column in group_by}
        self.exclude_cases(
            {
                case.name: case.unlabelled_reason or _NO_LABEL
                for case in self.cases
                if not _has_label(case)
            }
        )
        self.cache = open_cache(cache_root)
        to_load = [case for case in self.cases if requires_loading(case)]
        loaded = self._process_cases("Reading studies", get_available_inputs, to_load)
        self._available_inputs = {
            case.name: loaded.get(case.name) or get_available_inputs(case) for case in self.cases
        }

    @property
    def available_inputs(self) -> list[tuple[str, ...]]:
        """The input requirements that each case meets."""
        return [self._available_inputs[case.name] for case in self.cases]

    def exclude_cases(self, reasons: Mapping[str, str]) -> None:
        """Exclude valid cases that do not apply. `reasons` is keyed by case name."""
        self._remove_cases([(c, reasons[c.name]) for c in self.cases if c.name in reasons])

    def extract_features(
        self,
        experiments: Sequence[Experiment],
        optional_experiments: Sequence[Experiment] = (),
        for_training: bool = False,
    ) -> list[Experiment]:
        """Compute or look up the features of every case.

        Parameters
        ----------
        experiments : sequence of Experiment
            A case that any of these cannot use is excluded from the cohort.
        optional_experiments : sequence of Experiment
            These get whichever of the remaining cases they can use.
        for_training : bool
            Also exclude the cases that can be scored but not trained on.

        Returns
        -------
        list of Experiment
            Both sequences, with their `examples`.
        """
        for experiment in experiments:
            reasons = {case.name: self._find_missing_input(case, experiment) for case in self.cases}
            self.exclude_cases({name: reason for name, reason in reasons.items() if reason})
        configured = [self._configure_for_site(e) for e in (*experiments, *optional_experiments)]
        unsupported = [
            {case.name for case in self.cases if self._find_missing_input(case, experiment)}
            for experiment in configured
        ]
        arguments = (configured, unsupported, len(experiments), self.cache, _hash_engine())
        extractions = self._process_cases("Computing features", _extract, self.cases, *arguments)

        def create_examples(index: int, patients: Sequence[str]) -> list[CachedExample]:
            return [
                CachedExample(case.name, patient, case.pirads, extraction[1], extraction[0])
                for case, patient in zip(self.cases, patients, strict=True)
                if isinstance(extraction := extractions[case.name][index], tuple)
            ]

        if for_training:
            examples = create_examples(0, [case.name for case in self.cases])
            unusable = [e.name for e in examples if not experiments[0].can_train_on(e)]
            self.exclude_cases(dict.fromkeys(unusable, "it has cancer, but no lesion mask"))
        metadata = [extractions[case.name][0][1] for case in self.cases]
        patients = _link_patients(self.cases, [each.image_hash for each in metadata])
        self._add_notes(metadata, patients)
        return [
            replace(experiment, examples=create_examples(index, patients))
            for index, experiment in enumerate(configured)
        ]

    def _process_cases(
        self, stage: str, function: Callable[..., Any], cases: Sequence[CaseRow], *arguments: Any
    ) -> dict[str, Any]:
        """Return each case's value by name. An InputError rejects the case; others propagate."""
        values, errors = {}, {}
        for outcome in process_cases(self.executor, stage, function, cases, *arguments):
            if outcome.error is None:
                values[outcome.case.name] = outcome.value
            elif isinstance(outcome.error, InputError):
                errors[outcome.index] = (outcome.case, str(outcome.error))
            else:
                outcome.error.add_note(f"{stage}: {outcome.case.display_name}")
                raise outcome.error
        self._reject_cases([errors[index] for index in sorted(errors)])
        return values

    def _reject_cases(self, errors: Sequence[tuple[CaseRow, str]]) -> None:
        if errors and not self._skip_unusable:
            raise InputError(
                _join_lines([f"{case.display_name}: {message}" for case, message in errors])
                + "\nCorrect these cases, or exclude them with --skip-unusable."
            )
        self._remove_cases(errors)

    def _remove_cases(self, removed: Sequence[tuple[CaseRow, str]]) -> None:
        for case, reason in removed:
            self.excluded_cases[case.display_name if case.error else case.name] = reason
        removed_ids = {id(case) for case, _ in removed}
        self.cases = [case for case in self.cases if id(case) not in removed_ids]
        if not self.cases:
            reasons = [f"{name}: {reason}" for name, reason in self.excluded_cases.items()]
            raise InputError(f"No case can be used.\n{_join_lines(reasons)}".strip())

    def _find_missing_input(self, case: CaseRow, experiment: Experiment) -> str | None:
        available = self._available_inputs[case.name]
        missing = [
            REQUIREMENT_LABELS[need]
            for need in experiment.method.required_inputs
            if need not in available
        ]
        return f"{experiment.label} needs {' and '.join(missing)}" if missing else None

    def _configure_for_site(self, experiment: Experiment) -> Experiment:
        """Take site-specific settings, such as b-values, from the first readable study."""
        method = experiment.method
        if experiment.model or type(method).adapt_to_protocol is Method.adapt_to_protocol:
            return experiment
        for case in self.cases:
            with suppress(InputError):  # reported when the case's features are computed
                study = load_required_series(load_case(case)[0], method.required_inputs)
                return replace(experiment, method=method.adapt_to_protocol(study))
        return experiment

    def _add_notes(self, metadata: Sequence[FeatureMetadata], patients: Sequence[str]) -> None:
        counts = {
            "Synthetic studies, which are not patients": sum(m.is_synthetic for m in metadata),
            "Studies with a lesion mask but cancer = 0, taken as benign": sum(
                m.has_lesion_mask and not m.cancer for m in metadata
            ),
            "Studies whose lesion mask is a model's own, which favours that model": sum(
                case.has_model_lesion_mask for case in self.cases
            ),
            "Studies whose gland or PZ was segmented automatically": sum(
                bool(m.automatic_masks) for m in metadata
            ),
            "Studies with a flag": sum(m.is_flagged for m in metadata),
            "Patients merged with another who has the same image": (
                len({_get_patient(case) for case in self.cases}) - len(set(patients))
            ),
        }
        self.notes += [f"{label}: {count}." for label, count in counts.items() if count]


def _join_lines(lines: Sequence[str]) -> str:
    omitted_count = len(lines) - _MAX_LISTED_CASES
    suffix = [f"... and {omitted_count} more."] if omitted_count > 0 else []
    return "\n".join([*lines[:_MAX_LISTED_CASES], *suffix])


def has_lesion_input(case: CaseRow) -> bool:
    """Return whether a case names a lesion mask, which may be empty."""
    return case.inputs.get("lesion") is not None or bool(case.readers)


def _has_label(case: CaseRow) -> bool:
    return case.cancer is not None or has_lesion_input(case)


def _get_patient(case: CaseRow) -> str:
    return case.patient or case.name


def _read_group_column(cases: Sequence[CaseRow], column: str) -> dict[str, str]:
    """Return each case's value. Headings and values ignore letter case, and 3.0 equals 3."""
    headings = list(dict.fromkeys(heading for case in cases for heading in case.attributes))
    matches = [h for h in headings if h.strip().casefold() == column.strip().casefold()]
    if not matches:
        available = f"The table has {', '.join(headings)}." if headings else "Give a case table."
        raise InputError(f'There is no column "{column}" to group by. {available}')
    heading = column if column in matches else matches[0]
    spellings = dict.fromkeys(("", "na", "n/a", "#n/a", "nan", "null"), MISSING_VALUE)
    values = {}
    for case in cases:
        cell = re.sub(r"^(\d+)[.,]0$", r"\1", case.attributes.get(heading, "").strip())
        values[case.name] = spellings.setdefault(cell.casefold(), cell)
    if (count := len(set(values.values()))) > MAX_GROUPS:
        raise InputError(
            f'The column "{column}" has {count} values, and at most {MAX_GROUPS} can be grouped '
            "by: add a column of ranges."
        )
    return values


def _link_patients(cases: Sequence[CaseRow], image_hashes: Sequence[str]) -> list[str]:
    """Return each case's patient. Patients who share an image are merged, or folds would leak."""
    names = [_get_patient(case) for case in cases]
    name_nodes, image_nodes = (np.unique(n, return_inverse=True)[1] for n in (names, image_hashes))
    edges = (name_nodes, image_nodes + len(cases))
    graph = coo_array((np.ones(len(cases)), edges), shape=(2 * len(cases),) * 2)
    components = csgraph.connected_components(graph, directed=False)[1][name_nodes]
    first_names: dict[int, str] = {}
    return [first_names.setdefault(c, name) for c, name in zip(components, names, strict=True)]


def _hash_engine() -> str:
    """Hash the engine, and the overlay's shared models, such as anatomy's, that features use."""
    overlay = os.environ.get(MODEL_OVERLAY_VARIABLE)
    paths = sorted(Path(overlay).glob("*.*")) if overlay else []
    shared = [p for p in paths if p.is_file() and p.name.partition(".")[0] not in METHODS]
    return hash_json(hash_engine(), [hash_file(path) for path in shared])


def _extract(
    case: CaseRow,
    experiments: Sequence[Experiment],
    unsupported_cases: Sequence[set[str]],
    required_count: int,
    cache_directory: Path,
    engine_key: str,
) -> list[_Extraction]:
    """Extract one case for each experiment. An error in the first `required_count` is raised."""
    if not cache_directory.is_dir():
        raise OSError(
            f"This worker cannot see the cache {cache_directory}: put it on a shared file system."
        )
    case_key, load_once = hash_case(case), cache(lambda: load_case(case))
    extractions: list[_Extraction] = []
    for index, experiment in enumerate(experiments):
        if case.name in unsupported_cases[index]:
            extractions.append(None)
            continue
        method, model = experiment.method, experiment.model
        names = tuple(model.fit.names) if model else None
        key = (engine_key, case_key, case.cancer, method.name, get_feature_settings(method), names)
        entry = cache_directory / hash_json(*key)
        try:
            metadata = read_feature_metadata(entry)
            metadata = metadata or _compute_entry(case, *load_once(), method, names, entry)
            extractions.append((entry, metadata))
        except InputError as error:
            if index < required_count:
                raise
            extractions.append(error.with_traceback(None))
    return extractions


def _compute_entry(
    case: CaseRow,
    study: Study,
    reader_dice: float | None,
    method: Method,
    feature_names: Sequence[str] | None,
    entry: Path,
) -> FeatureMetadata:
    has_lesion_mask = bool(study.lesion and study.lesion.array.any())
    if case.cancer is None and reader_dice is not None and not has_lesion_mask:
        raise InputError("its readers have no lesion in common: settle it in the cancer column.")
    cancer = has_lesion_mask if case.cancer is None else case.cancer
    original_hash = hash_image(study.image)  # preprocessing may change the image
    study = prepare_anatomy(study, method)
    unlabelled = replace(study, lesion=None, lesion_parts=())
    # Only a method that requires the lesion mask sees it, so the label cannot leak into features.
    method_input = study if "lesion" in method.required_inputs else unlabelled
    features = extract_study_features(method, method.preprocess(method_input), feature_names)
    metadata = FeatureMetadata(
        cancer=cancer,
        has_lesion_mask=has_lesion_mask,
        image_hash=original_hash,
        automatic_masks=tuple(study.automatic),
        is_flagged=bool(study.flags or features.flags),
        is_synthetic=study.synthetic,
        reader_dice=reader_dice,
        age=study.age,
        psa=study.psa,
        gland_volume_ml=study.gland_volume_ml,
        psa_density=study.psa_density,
    )
    write_features(
        entry, features, GroundTruth.from_study(study if cancer else unlabelled), metadata
    )
    return metadata
