"""The `serve` and `send` commands."""

import logging
import os
import signal
import threading
import warnings
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from ..common.errors import InputError
from ..workflows.service.network import DEFAULT_AE_TITLE, TlsFiles
from ..workflows.service.settings import ServiceSettings
from .batch import ClinicalTableOption
from .options import Jobs, MethodName, ModelFile, OperatingPoint, OutputDirectory

commands = Typer()

_AeTitle = Annotated[str, Option(help="Our AE title.")]
_Certificate = Annotated[Path | None, Option(help="Our TLS certificate, as PEM.")]
_Key = Annotated[Path | None, Option(help="Its unencrypted private key, as PEM.")]
_Authorities = Annotated[Path | None, Option(help="Certificates to verify peers against, as PEM.")]


class TlsDirection(StrEnum):
    """The connections that use TLS."""

    INCOMING = "in"
    OUTGOING = "out"
    BOTH = "both"


@commands.command()
def serve(
    out: OutputDirectory,
    *,
    port: Annotated[int, Option(min=0, max=65535, help="0 picks one.")] = ServiceSettings.port,
    ae_title: _AeTitle = DEFAULT_AE_TITLE,
    host: Annotated[
        str, Option(help="The address to listen on. Any but loopback requires --allow.")
    ] = ServiceSettings.host,
    allow: Annotated[
        list[str] | None, Option(help="A permitted caller; repeatable.", metavar="AET@HOST")
    ] = None,
    destination: Annotated[
        list[str] | None, Option(help="Where results go; repeatable.", metavar="AET@HOST:PORT")
    ] = None,
    idle_seconds: Annotated[
        float, Option(min=0, help="Analyse a study this long after its last instance.")
    ] = ServiceSettings.idle_seconds,
    clinical: ClinicalTableOption = None,
    tls: Annotated[
        TlsDirection | None, Option(help="Where to use TLS. [default: both, if given a TLS file]")
    ] = None,
    tls_certificate: _Certificate = None,
    tls_key: _Key = None,
    tls_ca: _Authorities = None,
    retention_days: Annotated[
        float, Option(min=0, help="Delete received images this long after their arrival.")
    ] = ServiceSettings.retention_days,
    max_associations: Annotated[
        int, Option(min=1, help="Reject further simultaneous associations.")
    ] = ServiceSettings.max_associations,
    max_instance_mb: Annotated[
        float, Option(min=0, max=4000, help="Refuse larger instances.")
    ] = ServiceSettings.max_instance_mb,
    max_disk_gb: Annotated[
        float, Option(min=0, max=1e6, help="Refuse instances while the stored ones exceed this.")
    ] = ServiceSettings.max_disk_gb,
    method: MethodName = None,
    model: ModelFile = None,
    operating_point: OperatingPoint = "balanced",
    jobs: Jobs = None,
) -> None:
    """Receive studies by DICOM, analyse them, and send the results to a PACS."""
    if not find_spec("highdicom"):
        raise InputError('The service needs highdicom: pip install ".[dicom-export]".')
    from ..api import Detector, serve

    files = TlsFiles(tls_certificate, tls_key, tls_ca)
    tls = tls or (TlsDirection.BOTH if files != TlsFiles() else None)
    settings = ServiceSettings(
        output_directory=out,
        host=host,
        port=port,
        ae_title=ae_title,
        callers=allow or (),
        destinations=destination or (),
        idle_seconds=idle_seconds,
        clinical_table=clinical,
        incoming_tls=files if tls in (TlsDirection.INCOMING, TlsDirection.BOTH) else None,
        outgoing_tls=files if tls in (TlsDirection.OUTGOING, TlsDirection.BOTH) else None,
        retention_days=retention_days,
        max_associations=max_associations,
        max_instance_mb=max_instance_mb,
        max_disk_gb=max_disk_gb,
        jobs=jobs,
    )
    os.umask(0o077)  # the DICOM results hold images and identity too
    _configure_logging()
    stop_event = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop_event.set())
    serve(settings, Detector.from_options(method, model, operating_point), stop_event)


@commands.command()
def send(
    result_directory: Annotated[Path, Argument(help="One study's result.", metavar="RESULT_DIR")],
    *,
    destination: Annotated[str, Option(help="The receiver.", metavar="AET@HOST:PORT")],
    ae_title: _AeTitle = DEFAULT_AE_TITLE,
    tls: Annotated[bool, Option("--tls", help="Use TLS; any TLS file implies it.")] = False,
    tls_certificate: _Certificate = None,
    tls_key: _Key = None,
    tls_ca: _Authorities = None,
) -> None:
    """Send a result's DICOM objects. Biopsy targets go only with a signed reading."""
    from ..api import read_signed_reading, send_result

    files = TlsFiles(tls_certificate, tls_key, tls_ca)
    uses_tls = tls or files != TlsFiles()
    object_count = send_result(result_directory, destination, files if uses_tls else None, ae_title)
    print(f"Sent {object_count} objects to {destination}.")
    if read_signed_reading(result_directory) is None:
        print("The result has no signed reading, so its biopsy targets (RTSTRUCT) were not sent.")


def _configure_logging() -> None:
    """Log only the service's own messages: those of the libraries may quote a header."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    handler.addFilter(logging.Filter("prostate_cad.workflows.service"))
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("prostate_cad.workflows.service").setLevel(logging.INFO)
    warnings.simplefilter("ignore")
