"""Sending a result's DICOM objects with C-STORE."""

from __future__ import annotations

import ssl
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...common.errors import InputError
from ...export.versions import FINDINGS_FILE_NAME, read_signed_reading
from .network import (
    DEFAULT_AE_TITLE,
    Destination,
    TlsFiles,
    configure_connection,
    create_application_entity,
    parse_destination,
)

if TYPE_CHECKING:
    from pydicom import Dataset
    from pynetdicom import Association

_UNSIGNED_PATTERNS = (
    *("overlay/*.dcm", "report.dcm", "segmentation.dcm", "measurements.dcm", "probability.dcm"),
)
_TARGETS_FILE_NAME = "rtstruct.dcm"


class StoreRefusedError(OSError):
    """The destination accepted the association, but not every object."""

    def __init__(self, message: str, stored_uids: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.stored_uids = stored_uids


def send_result(
    result_directory: str | Path,
    destination: str,
    tls: TlsFiles | None = None,
    ae_title: str = DEFAULT_AE_TITLE,
) -> int:
    """Send a result's DICOM objects. The RTSTRUCT of biopsy targets requires a signed reading.

    Parameters
    ----------
    result_directory : path
        One study's result, as written by `detect`, `batch`, `serve` or Slicer.
    destination : str
        `AET@HOST:PORT`.
    tls : TlsFiles, optional
        Connect with TLS.
    ae_title : str
        The calling AE title.

    Returns
    -------
    int
        The number of objects stored. Sending again uses the same UIDs.

    Raises
    ------
    InputError
        If an argument is invalid, or the directory has no complete DICOM result.
    OSError
        If the destination is unreachable or refuses an object.
    """
    peer, directory = parse_destination(destination), Path(result_directory)
    context = tls.create_client_context() if tls else None
    datasets = [parse_object(content) for content in read_outgoing_objects(directory)]
    if len({dataset.StudyInstanceUID for dataset in datasets}) > 1:
        raise InputError(f"{directory / 'dicom'} holds objects of more than one study.")
    store_datasets(datasets, peer, ae_title, context)
    return len(datasets)


def read_outgoing_objects(directory: Path, include_signed: bool = True) -> list[bytes]:
    """Read the DICOM files that may be sent for a result, the overlay series first.

    Without `include_signed`, a signed result has none. Raises InputError if the result is
    incomplete, has no DICOM export, or is replaced while it is read.
    """
    findings_path = directory / FINDINGS_FILE_NAME
    try:
        version = findings_path.stat().st_mtime_ns
        is_signed = read_signed_reading(directory) is not None
        if is_signed and not include_signed:
            return []
        patterns = [*_UNSIGNED_PATTERNS, *[_TARGETS_FILE_NAME] * is_signed]
        paths = [
            path for pattern in patterns for path in sorted(directory.glob(f"dicom/{pattern}"))
        ]
        contents = [path.read_bytes() for path in paths]
        if findings_path.stat().st_mtime_ns != version:
            raise InputError(f"The result in {directory} was replaced while it was read: retry.")
    except (FileNotFoundError, NotADirectoryError) as error:
        raise InputError(
            f"{directory} holds no complete result: give one study's directory, which has a "
            f"{FINDINGS_FILE_NAME}."
        ) from error
    if not contents:
        raise InputError(
            f"{directory} has no DICOM objects: they require a T2 that was read from DICOM."
        )
    return contents


def parse_object(content: bytes) -> Dataset:
    """Parse an exported DICOM file. Raises InputError if it is not one."""
    from pydicom import dcmread
    from pydicom.errors import InvalidDicomError

    try:
        return dcmread(BytesIO(content))
    except (InvalidDicomError, EOFError, OSError) as error:
        raise InputError("A file in dicom/ is damaged: write the result again.") from error


def store_datasets(
    datasets: Sequence[Dataset],
    destination: Destination,
    ae_title: str,
    context: ssl.SSLContext | None = None,
) -> None:
    """Store `datasets` over one association, calling as `ae_title`, with TLS if given a `context`.

    Raises ConnectionError if no association is established. Raises StoreRefusedError if an object
    is not stored, after trying all the others.
    """
    from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
    from pynetdicom import evt
    from pynetdicom.status import code_to_category

    entity = create_application_entity(ae_title)
    for sop_class in dict.fromkeys(dataset.SOPClassUID for dataset in datasets):
        # Separate contexts: implicit VR requires transcoding, so it is only the fallback.
        entity.add_requested_context(sop_class, ExplicitVRLittleEndian)
        entity.add_requested_context(sop_class, ImplicitVRLittleEndian)
    try:
        association = entity.associate(
            destination.host,
            destination.port,
            ae_title=destination.ae_title,
            tls_args=(context, destination.host) if context else None,
            evt_handlers=[(evt.EVT_CONN_OPEN, configure_connection)],
        )
    except OSError as error:
        raise ConnectionError(f"{destination} cannot be reached ({error.strerror}).") from error
    if association.is_rejected:
        raise ConnectionError(f"{destination} rejected the association from {ae_title}.")
    if not association.is_established and not association.rejected_contexts:
        cause = ", or the TLS handshake failed" if context else ""
        raise ConnectionError(f"{destination} cannot be reached{cause}.")

    _reserve_responses(association)
    accepted_classes = {accepted.abstract_syntax for accepted in association.accepted_contexts}
    stored_uids, failures = [], {}
    try:
        for dataset in datasets:
            if dataset.SOPClassUID not in accepted_classes:
                failures[dataset.SOPClassUID.name] = "SOP class not supported"
                continue
            try:
                status = association.send_c_store(dataset).get("Status")
            except RuntimeError:  # the peer ended the association between two objects
                status = None
            if status is None:
                failures[dataset.SOPClassUID.name] = "connection lost"
                break
            if code_to_category(status) in ("Success", "Warning"):
                stored_uids.append(dataset.SOPInstanceUID)
            else:
                failures[dataset.SOPClassUID.name] = f"status 0x{status:04X}"
    finally:
        association.release()
    if failures:
        causes = "; ".join(f"{name}: {cause}" for name, cause in failures.items())
        raise StoreRefusedError(
            f"{destination} stored {len(stored_uids)} of {len(datasets)} objects ({causes}).",
            stored_uids,
        )


def _reserve_responses(association: Association) -> None:
    """Keep pynetdicom's reactor thread from consuming a C-STORE response.

    In pynetdicom 3.0, `send_c_store` can take the reactor for paused just as it resumes. Under CPU
    load the reactor's non-blocking poll then discards the response, and the request times out. We
    serve no requests on this association, so that poll has nothing to receive.
    """
    get_message = association.dimse.get_msg

    def get_response(block: bool = False) -> Any:
        return get_message(block=True) if block else (None, None)

    association.dimse.get_msg = get_response  # type: ignore[method-assign]
