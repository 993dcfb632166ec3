"""List a study's series, and read those that only a viewer needs."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ...volume import Volume
from .dynamic import DynamicSeries, assemble_dynamic_series, find_dynamic_stacks
from .files import DicomInput
from .geometry import get_plane_name
from .header import read_header
from .metadata import select_t2_planes
from .ranking import SELECTION_RULES, has_distinct_frames_of_reference, list_candidates
from .scanning import scan_stacks, validate_single_study
from .selection import SelectedSeries
from .stack import FrameStack, merge_split_b_values


@dataclass(frozen=True)
class SeriesCandidate:
    """One entry of a series picker. `files` can be passed to `load_study` as any of its `roles`."""

    uid: str  # unique within the study's list
    number: int | None
    description: str  # free text that may identify the patient: for the screen only
    name: str  # redacted, such as "series 4 (t2_tse_tra)"
    image_count: int
    plane: str  # axial, sagittal or coronal
    files: tuple[Path, ...]
    roles: tuple[str, ...]  # of t2, adc, high_b, dwi, dti, t2_sagittal, t2_coronal and dce


def list_series(source: DicomInput) -> list[SeriesCandidate]:
    """List every MR series of a study, with the inputs that it can serve as.

    Parameters
    ----------
    source : path or list of paths
        One study's directory, archive or files.

    Returns
    -------
    list of SeriesCandidate
        By series number. A series that contains both DWI and its ADC has an entry for each. DWI
        that is stored as a series per b-value has a further entry for the whole.

    Raises
    ------
    InputError
        If there is no readable MR image, or there is more than one patient or study.
    """
    stacks = scan_stacks(source, include_unused=True).stacks
    stacks += merge_split_b_values(stacks)
    members = {name: list_candidates(stacks, name) for name in SELECTION_RULES}
    members["dce"] = find_dynamic_stacks(stacks)
    for stack in stacks:
        for name in select_t2_planes([stack]):
            members.setdefault(name, []).append(stack)

    candidates: dict[str, SeriesCandidate] = {}
    for stack in sorted(stacks, key=lambda stack: (stack.series_number or 0, -len(stack.frames))):
        roles = tuple(name for name, role_stacks in members.items() if stack in role_stacks)
        uid, frame = stack.series_uid or str(stack.first_frame.path), stack.first_frame
        if uid in candidates:
            if not roles or len(stack.frames) == 1:
                continue  # a localiser or an unused map within a listed series
            uid += f"/{len(candidates)}"
        candidates[uid] = SeriesCandidate(
            uid,
            stack.series_number,
            frame.decode_text("SeriesDescription", frame),
            stack.name,
            len(stack.frames),
            get_plane_name(frame),
            tuple(dict.fromkeys(frame.path.absolute() for frame in stack.frames)),
            roles,
        )
    return list(candidates.values())


def read_t2_planes(source: DicomInput, t2_file: str | Path) -> dict[str, Volume]:
    """Read the sagittal and coronal T2 of a study.

    Parameters
    ----------
    source : path or list of paths
        The study's directory, archive or files.
    t2_file : path
        A file of the axial T2. Series of another frame of reference are ignored.

    Returns
    -------
    dict of str to Volume
        `t2_sagittal` and `t2_coronal`, where the study has them, in their stored order.

    Raises
    ------
    InputError
        If a selected series is corrupt, or `t2_file` is of another study.
    """
    planes = {}
    for name, stack in select_t2_planes(_scan_aligned_stacks(source, t2_file)).items():
        image = SelectedSeries("t2", stack, f"DICOM {stack.name}").read().image
        assert isinstance(image, Volume)
        planes[name] = image
    return planes


def read_dynamic_series(source: DicomInput, t2_file: str | Path) -> DynamicSeries | None:
    """Read the axial DCE of a study, whether it is one series or a series per time point.

    Parameters
    ----------
    source : path or list of paths
        The study's directory, archive or files.
    t2_file : path
        A file of the axial T2. Series of another frame of reference are ignored.

    Returns
    -------
    DynamicSeries or None
        None if the study has no DCE.

    Raises
    ------
    InputError
        If the DCE is corrupt or incomplete, or `t2_file` is of another study.
    """
    stacks = find_dynamic_stacks(_scan_aligned_stacks(source, t2_file))
    return assemble_dynamic_series(stacks) if stacks else None


def _scan_aligned_stacks(source: DicomInput, t2_file: str | Path) -> list[FrameStack]:
    stacks, t2 = scan_stacks(source, include_unused=True).stacks, read_header(Path(t2_file))
    validate_single_study([t2, *(stack.first_frame for stack in stacks)], "the DICOM inputs")
    if not has_distinct_frames_of_reference(stacks):
        return stacks
    return [s for s in stacks if s.frame_of_reference == t2.get_text("FrameOfReferenceUID")]
