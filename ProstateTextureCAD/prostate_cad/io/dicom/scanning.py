"""Sort a study's files into frame stacks, from their headers alone."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...common.errors import InputError
from .classification import PARAMETRIC_MAP_SOP_CLASS, classify_frame, is_gradient_echo
from .files import (
    DICOM_SUFFIXES,
    DicomInput,
    describe_source,
    is_series_file,
    list_files,
    open_file,
    split_series_number,
)
from .geometry import get_plane, is_axial
from .header import (
    DicomHeader,
    ElementCache,
    create_corrupt_file_error,
    read_header,
    translate_read_errors,
)
from .stack import FrameStack, get_frames, split_series

MR_SOP_CLASSES = tuple(f"1.2.840.10008.5.1.4.1.1.{end}" for end in ("4", "4.1", "4.4"))
_PREFIX_BYTES, _META_BYTES = 8192, 512
# Series Instance UID, then Study ID or Series Number: references to other series have neither.
_SERIES_UID = re.compile(rb"\x20\0\x0e\0.{4}([\d.]{1,64})\0?\x20\0[\x10\x11]\0", re.DOTALL)
# Image Type, Scanning Sequence and Image Orientation, which tell a localiser from its series.
_CONTRAST_AND_PLANE = re.compile(
    rb"(?:\x08\0\x08\0|\x18\0\x20\0|\x20\0\x37\0)(?:CS.\0|DS.\0|.\0\0\0)([ -~]*)", re.DOTALL
)


@dataclass(frozen=True, eq=False)
class ScannedFile:
    """A DICOM file, and as much of its header as could be read."""

    header: DicomHeader
    series_uid: str  # empty if it could not be read
    error: str | None = None
    is_blank: bool = False  # it has a DICOM suffix, but no DICOM content
    # Files with equal signatures have the same series, contrast and orientation.
    signature: tuple[str | bytes, ...] = ()

    @property
    def is_mr(self) -> bool:
        """Whether it is an MR image, or a parametric map that may derive from one."""
        return self.header.sop_class in (*MR_SOP_CLASSES, PARAMETRIC_MAP_SOP_CLASS)


@dataclass(frozen=True, eq=False)
class ScanResult:
    """The frame stacks of a study."""

    stacks: list[FrameStack]
    errors: list[str]  # of the unreadable files that belong to no stack


def is_dicom(source: DicomInput) -> bool:
    """Return whether `source` is a directory, an archive, `STUDY:NUMBER`, or DICOM files."""
    if not isinstance(source, str | Path):
        return True
    try:
        path, _ = split_series_number(source)
        return may_be_dicom(path, _read_prefix(path)) if is_series_file(path) else path.exists()
    except OSError:
        return False  # the reader of other formats reports the cause


def may_be_dicom(path: Path, prefix: bytes) -> bool:
    """Return whether a file is DICOM by its suffix or by `prefix`, its first 132 bytes."""
    return path.suffix.lower() in DICOM_SUFFIXES or _has_dicom_magic(prefix)


def scan_stacks(source: DicomInput, *, include_unused: bool = False) -> ScanResult:
    """Scan the headers of a study, of one numbered series in it, or of the series of one file.

    Parameters
    ----------
    source : path or list of paths
        A directory, an archive, `STUDY:NUMBER`, one file or a list of files.
    include_unused : bool
        Parse every file. Otherwise a stack that no model uses, because it is not axial or is a
        gradient echo, contains only its first frame.

    Returns
    -------
    ScanResult
        A corrupt file is the `error` of its series' stacks.

    Raises
    ------
    InputError
        If there is no readable MR image, or there is more than one patient or study.
    """
    paths = list_files(source)
    path, number = split_series_number(source) if isinstance(source, str | Path) else (None, None)
    series_file = read_header(path) if path and is_series_file(path) else None
    requested_number = series_file.get_number("SeriesNumber") if series_file else number
    files: list[ScannedFile] = []
    corrupt_files: list[ScannedFile] = []
    skipped: set[object] = set()
    used_series: set[str] = set()
    for file in scan_files(paths, skipped):
        header = file.header
        if file.error:
            corrupt_files.append(file)
        elif not header.elements:
            continue
        elif file.series_uid and requested_number not in (None, header.get_number("SeriesNumber")):
            skipped.add(file.series_uid)
        elif file.is_mr:
            files.append(file)
            if file.signature and not include_unused and _is_unused(header):
                skipped.add(file.signature)
            else:
                used_series.add(file.series_uid)

    unused_series = skipped | ({file.series_uid for file in files} - used_series)
    corrupt_files = [file for file in corrupt_files if file.series_uid not in unused_series]
    series = _group_by_series(files)
    if series_file:
        series = [group for group in series if group[0].header.path == path]
    validate_single_study(
        (file.header for group in series for file in group), describe_source(source)
    )
    result = _build_stacks(series, corrupt_files)
    if not result.stacks and result.errors:
        raise InputError(result.errors[0])
    if not series and any(file.suffix.lower() == ".zip" for file in paths):
        raise InputError(
            f"The images of {describe_source(source)} are in a nested zip archive: unpack it first."
        )
    if not series:
        expected = "DICOM MR images" if number is None else f"MR series numbered {number}"
        raise InputError(f"There are no {expected} in {path or describe_source(source)}.")
    return result


def validate_single_study(headers: Iterable[DicomHeader], name: str) -> None:
    """Raise InputError, naming `name`, if `headers` are of more than one patient or study."""
    studies = {(header.patient_key, header.get_text("StudyInstanceUID")) for header in headers}
    patient_count = len({patient for patient, _ in studies})
    if len(studies) > 1:
        subject = (
            f"{patient_count} patients"
            if patient_count > 1
            else f"{len(studies)} studies of one patient"
        )
        raise InputError(f"There are images of {subject} in {name}: give one study at a time.")


def scan_files(paths: Iterable[Path], skipped: set[object]) -> Iterator[ScannedFile]:
    """Yield each DICOM file of `paths`.

    A file whose series UID or signature is in `skipped`, which the caller may extend meanwhile, is
    not parsed and has an empty header. That saves most of the time, since most files are DCE.
    """
    element_cache: ElementCache = {}
    for path in paths:
        header, uid = DicomHeader(path, {}), ""
        try:
            with translate_read_errors(path):
                prefix = _read_prefix(path)
            if not _has_dicom_magic(prefix):
                if path.suffix.lower() in DICOM_SUFFIXES:
                    error = create_corrupt_file_error(path)
                    yield ScannedFile(header, "", str(error), is_blank=True)
                continue
            uid = match[1].decode() if (match := _SERIES_UID.search(prefix)) else ""
            attributes = _CONTRAST_AND_PLANE.findall(prefix) if uid else []
            signature = (uid, *attributes) if len(attributes) >= 3 else ()
            if len(prefix) == _PREFIX_BYTES and not prefix[_META_BYTES:].strip(b"\0"):
                # An interrupted copy, whose zeros pydicom would parse element by element.
                raise create_corrupt_file_error(path)
            if uid not in skipped and signature not in skipped:
                header = read_header(path, element_cache)
                # A file that ends inside its header would otherwise be dropped silently.
                may_be_mr = any(mr.startswith(header.sop_class) for mr in MR_SOP_CLASSES)
                if may_be_mr and not header.is_image:
                    raise create_corrupt_file_error(path)
        except InputError as error:
            is_uid_complete = header.get_number("SeriesNumber") is not None  # it follows the UID
            uid = header.get_text("SeriesInstanceUID") if is_uid_complete else uid
            yield ScannedFile(header, uid, str(error))
        else:
            uid = header.get_text("SeriesInstanceUID") or uid
            yield ScannedFile(header, uid, signature=signature)


def _build_stacks(
    series: Sequence[Sequence[ScannedFile]], corrupt_files: list[ScannedFile]
) -> ScanResult:
    stacks: list[FrameStack] = []
    assigned: set[ScannedFile] = set()
    for files in series:
        own_corrupt_files = [file for file in corrupt_files if _may_belong_to_series(file, files)]
        frames = []
        for file in files:
            try:
                frames += get_frames(file.header)
            except InputError as error:
                own_corrupt_files.append(replace(file, error=str(error)))
                corrupt_files.append(own_corrupt_files[-1])
        first_error = own_corrupt_files[0].error if own_corrupt_files else None
        series_stacks = split_series(frames, files[0].series_uid, first_error)
        stacks += series_stacks
        assigned.update(own_corrupt_files if series_stacks else ())
    return ScanResult(stacks, [str(file.error) for file in corrupt_files if file not in assigned])


def _group_by_series(files: Sequence[ScannedFile]) -> list[list[ScannedFile]]:
    """Group by series UID, or by number and description if each file has a UID of its own."""
    files_by_uid: dict[str, list[ScannedFile]] = defaultdict(list)
    for file in files:
        files_by_uid[file.series_uid or str(file.header.path)].append(file)
    series: dict[object, list[ScannedFile]] = defaultdict(list)
    for uid, group in files_by_uid.items():
        first = group[0].header
        is_single = first.frame_count == 1 and len({f.header.instance_key for f in group}) == 1
        series[_get_series_label(first) if is_single or not group[0].series_uid else uid] += group
    return list(series.values())


def _get_series_label(header: DicomHeader) -> tuple[str, str]:
    return header.get_text("SeriesNumber"), header.get_text("SeriesDescription")


def _may_belong_to_series(corrupt_file: ScannedFile, series: Sequence[ScannedFile]) -> bool:
    """Judge by what is readable of `corrupt_file`: its UID, its label or its directory."""
    label, series_label = (_get_series_label(file.header) for file in (corrupt_file, series[0]))
    if corrupt_file.series_uid:
        has_uid_per_file = series[0].series_uid != series[-1].series_uid
        if has_uid_per_file:
            return label == series_label
        return corrupt_file.series_uid == series[0].series_uid
    return (
        not corrupt_file.is_blank
        and any(file.header.path.parent == corrupt_file.header.path.parent for file in series)
        and series_label[1].startswith(label[1])
    )


def _read_prefix(path: Path) -> bytes:
    with open_file(path, _PREFIX_BYTES) as stream:
        return stream.read(_PREFIX_BYTES)


def _has_dicom_magic(prefix: bytes) -> bool:
    """Old archives omit the preamble, and begin at the first attribute."""
    return prefix[128:132] == b"DICM" or re.match(rb"[\x02\x08]\0[\0-\x18]\0", prefix) is not None


def _is_unused(header: DicomHeader) -> bool:
    """Return whether no model can use a file, or any other with the same signature."""
    if header.frame_count > 1 or get_plane(header) is None:
        return False
    return not is_axial(header) or (is_gradient_echo(header) and classify_frame(header) == "other")
