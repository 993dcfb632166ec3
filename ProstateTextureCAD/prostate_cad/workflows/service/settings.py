"""The settings of the DICOM service."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .network import DEFAULT_AE_TITLE, TlsFiles


@dataclass(frozen=True)
class ServiceSettings:
    """The options of `prostate-cad serve`, which docs/service.md describes."""

    output_directory: Path
    host: str = "127.0.0.1"
    port: int = 11112
    ae_title: str = DEFAULT_AE_TITLE
    callers: Sequence[str] = ()
    destinations: Sequence[str] = ()
    idle_seconds: float = 30
    clinical_table: Path | None = None
    incoming_tls: TlsFiles | None = None
    outgoing_tls: TlsFiles | None = None
    retention_days: float = 14
    max_associations: int = 8
    max_instance_mb: float = 256
    max_disk_gb: float = 100
    jobs: int | None = None
