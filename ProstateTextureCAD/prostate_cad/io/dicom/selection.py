"""Select the series of a DICOM study for each input, and read them."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

import numpy as np

from ...common.errors import InputError
from ...dicom_source import SeriesParameters, SeriesReference
from ...study import DiffusionSeries
from ...volume import Volume
from .acquisitions import AcquisitionStacks, group_acquisitions
from .assembly import assemble_volumes
from .classification import FrameKind
from .converter import convert_with_dcm2niix
from .files import DicomInput, describe_source
from .geometry import is_axial
from .header import CorruptDicomError, read_header
from .metadata import read_auxiliary_parameters
from .ranking import (
    OVERRIDE_HINT,
    SELECTION_RULES,
    RankKey,
    find_common_frame_of_reference,
    format_stack_names,
    has_distinct_frames_of_reference,
    list_best,
    list_candidates,
    select_high_b_value,
    select_named_stack,
)
from .scanning import ScanResult, scan_stacks, validate_single_study
from .stack import MIN_DIRECTIONS, FrameStack, get_frames, merge_split_b_values

ACQUISITION_INPUTS = ("adc", "high_b", "dwi")


@dataclass(frozen=True, eq=False)
class LoadedSeries:
    """The image of a series, in its stored order and the scanner's units."""

    image: Volume | DiffusionSeries
    files: tuple[Path, ...]  # empty for a mosaic
    summary: str  # the series' number and redacted description, for results
    sha256: str  # of the voxels: a hash of the files would identify the patient's record


@dataclass(frozen=True, eq=False)
class SelectedSeries:
    """The series selected for an input. Its pixels have not been read."""

    input_name: str
    stack: FrameStack
    display_name: str  # for error messages; it may contain a path

    @classmethod
    def from_reference(
        cls, input_name: str, reference: SeriesReference, t2_files: Sequence[Path] = ()
    ) -> SelectedSeries:
        """Read the headers of `reference` again.

        Raises InputError if it has an `error`, or is no longer of the study of `t2_files`.
        """
        if reference.error:
            raise InputError(reference.error)
        name, paths = f"DICOM {reference.name}", dict.fromkeys(path for path, _ in reference.frames)
        try:
            file_frames = {path: get_frames(read_header(path)) for path in paths}
            frames = tuple(file_frames[path][index] for path, index in reference.frames)
        except (InputError, IndexError):
            raise InputError(f"The files of {name} were moved or changed: open it again.") from None
        validate_single_study([*frames, *map(read_header, t2_files[:1])], "the DICOM inputs")
        return cls(input_name, FrameStack(cast(FrameKind, reference.frame_kind), frames), name)

    @property
    def high_b_value(self) -> float | None:
        """The b-value of the volume that is read as the high-b image; None for other inputs."""
        return select_high_b_value(self.stack) if self.input_name == "high_b" else None

    def to_reference(self) -> SeriesReference:
        """Return the plain data from which `from_reference` restores it."""
        stack = self.stack
        frames = tuple((frame.path.absolute(), frame.frame_index) for frame in stack.frames)
        error = f"{self.display_name} cannot be read. {stack.error}" if stack.error else ""
        return SeriesReference(stack.name, stack.kind, frames, error)

    def read(self) -> LoadedSeries:
        """Read the pixels. Raises InputError if the series is corrupt or unfit for its input."""
        try:
            if self.stack.error:
                raise CorruptDicomError(self.stack.error)
            series, files = self._read_volumes()
        except CorruptDicomError as error:
            raise InputError(f"{self.display_name} cannot be read. {error}") from None
        image = self._convert_to_input(series)
        return LoadedSeries(image, files, self._summarise(image), _hash_image(image))

    def _read_volumes(self) -> tuple[DiffusionSeries, tuple[Path, ...]]:
        stack, name = self.stack, self.display_name
        if stack.is_tiled:
            distinct_files = {frame.instance_key: frame for frame in stack.frames}
            return convert_with_dcm2niix(list(distinct_files.values()), name), ()
        series, frames = assemble_volumes(stack, name)
        files = {frame.path: frame for volume in frames for frame in volume}
        if self.input_name == "dti" and stack.may_be_dti:
            series = convert_with_dcm2niix(list(files.values()), name)
        elif self.input_name == "dwi" and stack.may_be_dti:
            with suppress(InputError):  # a multi-b series does not require its gradients
                converted = convert_with_dcm2niix(list(files.values()), name)
                series = converted if _has_dti_directions(converted) else series
        return series, tuple(files)

    def _convert_to_input(self, series: DiffusionSeries) -> Volume | DiffusionSeries:
        name = self.display_name
        if self.input_name in ("dwi", "dti"):
            if not self.stack.shells:
                raise InputError(f"{name} records no b-values.")
            if self.input_name == "dti" and not _has_dti_directions(series):
                raise InputError(f"{name} records under six gradient directions, too few for DTI.")
            return series
        volumes = series.array
        if (b_value := self.high_b_value) and len(volumes) > 1:
            # dcm2niix gives each direction's effective b-value, which differs from the nominal one.
            tolerance = (0.15 if self.stack.is_tiled else 0.02) * b_value
            volumes = volumes[np.abs(series.b_values - b_value) <= tolerance]
            if len(volumes) > 1:  # the geometric mean over directions is the trace image
                volumes = np.exp(np.log1p(np.maximum(volumes, 0)).mean(axis=0, keepdims=True)) - 1
        if len(volumes) != 1:
            raise InputError(
                f"{name} contains {len(series.array)} volumes, where one "
                f"{SELECTION_RULES[self.input_name].label} volume is expected."
            )
        return Volume(volumes[0], series.grid)

    def _summarise(self, image: Volume | DiffusionSeries) -> str:
        slice_count = image.grid.shape[0]
        fields = [self.stack.name, f"{slice_count} slice{'s' * (slice_count > 1)}"]
        if self.input_name == "high_b":
            b_value = self.high_b_value
            fields.append(f"b = {b_value:g}" if b_value else "b-value not recorded")
        elif isinstance(image, DiffusionSeries):
            fields.append("b = " + ", ".join(f"{b:g}" for b in np.unique(image.b_values.round())))
            if self.input_name == "dti":
                fields.append(f"{len(image.array)} volumes")
        return "; ".join(fields)


@dataclass(frozen=True, eq=False)
class CandidateAcquisition:
    """The series of one diffusion acquisition, without the inputs that the user provided."""

    series: Mapping[str, SelectedSeries]  # by input name
    name: str
    rank_key: RankKey
    is_high_b_adc: bool


@dataclass(frozen=True, eq=False)
class SeriesSelection:
    """The series selected from a study's headers. Mappings are keyed by input name."""

    series: Mapping[str, SelectedSeries] = field(default_factory=dict)  # named ones, T2 and DTI
    acquisitions: tuple[CandidateAcquisition, ...] = ()  # best first; the latest among equals
    diffusion_error: str = ""  # why diffusion that the study appears to contain is unusable
    auxiliary_parameters: Mapping[str, SeriesParameters] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def default_series(self) -> dict[str, SelectedSeries]:
        """`series` and those of the first acquisition."""
        selected = {**(self.acquisitions[0].series if self.acquisitions else {}), **self.series}
        return {name: selected[name] for name in SELECTION_RULES if name in selected}

    @property
    def high_b_value(self) -> float | None:
        """The b-value of the default high-b image, if it has a known one."""
        high_b = self.default_series.get("high_b")
        return high_b.high_b_value if high_b else None


def select_series(
    study: DicomInput | None,
    skip: Collection[str] = frozenset(),
    overrides: Mapping[str, DicomInput] | None = None,
) -> SeriesSelection:
    """Select the axial T2, the diffusion acquisitions and the DTI, from headers alone.

    Parameters
    ----------
    study : path, list of paths or None
        One study's directory, archive or files.
    skip : collection of str
        The inputs that come from elsewhere.
    overrides : mapping of str to path or list of paths, optional
        The series that the user named for an input: its directory, its files, one of its files, or
        `STUDY:NUMBER`. A named diffusion series restricts the others to its acquisition.

    Returns
    -------
    SeriesSelection

    Raises
    ------
    InputError
        If there is no axial T2, a named series is ambiguous, or patients or studies are mixed.
    """
    sources = dict(overrides or {})
    named = {name: _scan_named_stack(name, source) for name, source in sources.items()}
    scan = ScanResult([], []) if study is None else scan_stacks(study)
    stacks = [*scan.stacks, *merge_split_b_values(scan.stacks)]
    headers = [stack.first_frame for stack in (*named.values(), *stacks)]
    validate_single_study(headers, "the DICOM inputs")
    named = {name: _find_equal_stack(stack, stacks) for name, stack in named.items()}
    location = describe_source(study or "")
    requested = [name for name in SELECTION_RULES if name not in (*skip, *named) and stacks]

    candidates = {name: list_candidates(stacks, name) for name in SELECTION_RULES}
    if "t2" in requested and not candidates["t2"]:
        raise InputError(
            f"There is no axial T2 series without fat suppression in {location}; it contains "
            f"{format_stack_names(stacks)}. "
            + next(iter(scan.errors), f"If one of them is the T2, {OVERRIDE_HINT}.")
        )
    candidates["t2"] = [named["t2"]] if "t2" in named else candidates["t2"] * ("t2" in requested)
    diffusion_error = ""
    if candidates["t2"] and has_distinct_frames_of_reference(stacks):
        candidates, diffusion_error = _filter_by_frame_of_reference(candidates, requested, location)

    def select(name: str, stack: FrameStack) -> SelectedSeries:
        source = describe_source(sources.get(name, location))
        return SelectedSeries(name, stack, f"DICOM {stack.name} in {source}")

    selected, notes = dict(named), []
    for name in ("t2", "dti"):
        if name in requested and (best := list_best(candidates[name], name)):
            selected[name] = best[0]
            notes += _describe_repeats(best, name)
    acquisitions = tuple(
        CandidateAcquisition(
            {name: select(name, s) for name, s in acquisition.stacks.items() if name in requested},
            acquisition.main_stack.name,
            acquisition.rank_key,
            acquisition.is_high_b_adc,
        )
        for acquisition in _select_acquisitions(candidates, named, skip)
    )
    available = {*named, *skip, *(acquisitions[0].series if acquisitions else ())}
    if "dwi" in requested and "dwi" not in available and not {"adc", "high_b"} <= available:
        causes = [diffusion_error, *_list_missing_b_value_errors(stacks, location)]
        causes += scan.errors * ("adc" not in available)  # an ADC alone is sufficient
        diffusion_error = next(filter(None, causes), "")
    if scan.errors:
        notes.append(
            f"{len(scan.errors)} of the DICOM files could not be read, being empty or damaged, and "
            "were left out. If they are slices from an end of a series, it is that much shorter."
        )
    return SeriesSelection(
        {name: select(name, stack) for name, stack in selected.items()},
        acquisitions,
        diffusion_error,
        read_auxiliary_parameters(scan.stacks),
        tuple(notes),
    )


def _scan_named_stack(input_name: str, source: DicomInput) -> FrameStack:
    stacks = scan_stacks(source, include_unused=True).stacks
    merged = merge_split_b_values(stacks) if input_name in ("dwi", "dti") else []
    return select_named_stack([*stacks, *merged], input_name, describe_source(source))


def _find_equal_stack(stack: FrameStack, stacks: Sequence[FrameStack]) -> FrameStack:
    """Return the member of `stacks` that has the frames of `stack`, or else `stack`."""

    def get_key(stack: FrameStack) -> tuple[object, ...]:
        return stack.series_number, {frame.instance_key for frame in stack.frames}

    key = get_key(stack)
    return next((other for other in stacks if get_key(other) == key and not other.error), stack)


def _filter_by_frame_of_reference(
    candidates: dict[str, list[FrameStack]], requested: Collection[str], location: str
) -> tuple[dict[str, list[FrameStack]], str]:
    """Keep the candidates of one patient position. Returns also an error if only the T2 remains."""
    required = {name: stacks * (name in requested) for name, stacks in candidates.items()}
    uid = find_common_frame_of_reference(candidates["t2"], required)
    if uid is None:
        return {name: stacks * (name == "t2") for name, stacks in candidates.items()}, (
            f"In {location}, the T2 and the diffusion have different frames of reference: the "
            "patient was repositioned between them. If they are aligned, give each series by "
            "itself, as its directory or as STUDY:SERIES_NUMBER."
        )
    return {
        name: [stack for stack in stacks if stack.frame_of_reference == uid]
        for name, stacks in candidates.items()
    }, ""


def _select_acquisitions(
    candidates: Mapping[str, Sequence[FrameStack]],
    named: Mapping[str, FrameStack],
    skip: Collection[str],
) -> list[AcquisitionStacks]:
    """Return all acquisitions; or only the matching one, if the user provided a part of it."""
    provided = [name for name in ACQUISITION_INPUTS if name in named or name in skip]
    acquisitions = group_acquisitions(candidates, named.get("adc"))
    if not provided:
        return acquisitions
    if "adc" in skip and not any("high_b" in a.stacks for a in acquisitions):
        # The user's ADC file can be paired with a volume of the multi-b series.
        high_b = dict(zip(["high_b"], list_best(candidates["high_b"], "high_b"), strict=False))
        return [AcquisitionStacks({**a.stacks, **high_b}, False) for a in acquisitions[:1]]
    anchors = [named[name] for name in provided if name in named]
    matching = [a for a in acquisitions if anchors and anchors[0] in a.stacks.values()]
    aligned = [a for a in acquisitions if anchors and anchors[0].has_same_geometry(a.main_stack)]
    if "adc" in named:
        return matching[:1]
    return (matching or aligned or acquisitions)[:1]


def _describe_repeats(best: Sequence[FrameStack], input_name: str) -> list[str]:
    others = dict.fromkeys(stack.name for stack in best if stack.series_uid != best[0].series_uid)
    note = (
        f"There is more than one {SELECTION_RULES[input_name].label} series: the later one, "
        f"{best[0].name}, was used, not {' or '.join(others)}. To use another, {OVERRIDE_HINT}."
    )
    return [note] if others else []


def _list_missing_b_value_errors(stacks: Sequence[FrameStack], location: str) -> list[str]:
    return [
        f"DICOM {stack.name} in {location} records no b-values; an anonymiser may have removed "
        "them. Export it with its private tags, or give the multi-b DWI as NIfTI with a .bval."
        for stack in stacks
        if stack.kind == "weighted" and is_axial(stack.first_frame)
        if not stack.shells and stack.volume_count > 1
    ]


def _has_dti_directions(series: DiffusionSeries) -> bool:
    if series.gradients is None:
        return False
    gradients = series.gradients[series.gradients.any(axis=1) & (series.b_values > 0.5)]
    is_collinear = np.abs(gradients @ gradients.T) > 0.99
    return int(np.count_nonzero(~np.triu(is_collinear, 1).any(axis=0))) >= MIN_DIRECTIONS


def _hash_image(image: Volume | DiffusionSeries) -> str:
    digest = hashlib.sha256(np.ascontiguousarray(image.array).data)
    digest.update(image.grid.affine.round(4).tobytes())
    if isinstance(image, DiffusionSeries):
        digest.update(image.b_values.tobytes())
        digest.update(b"" if image.gradients is None else image.gradients.round(4).tobytes())
    return digest.hexdigest()
