"""The typed messages that Slicer and the worker exchange. Masks and maps are on the T2's grid."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .exchange import Array, ImageMessage, Message, Patch

Json = dict[str, Any]


@dataclass(frozen=True, eq=False)
class StudyOrigin(Message):
    """The metadata from reading a study's files. Scenes store these fields by name."""

    dicom: Json | None = None  # `DicomSource.to_json()`
    notes: list[str] = field(default_factory=list)
    flags: list[Any] = field(default_factory=list)  # each `Flag` as JSON
    synthetic: bool = False
    gland_is_cut: bool = False
    inputs: Json = field(default_factory=dict)  # the image keywords of `load_study`, with `dicom`


@dataclass(frozen=True, eq=False)
class SceneStudy(Message):
    """A case as it is in the scene. Each dict is keyed by the engine's names of inputs."""

    images: dict[str, ImageMessage]
    masks: dict[str, Patch]
    numbers: dict[str, float]
    names: dict[str, str]  # of the nodes, for error messages
    automatic: dict[str, str]  # the unedited automatic masks; for the PZ, how it was derived
    origin: StudyOrigin
    files: dict[str, list[str]]  # of the images that `origin` does not describe; may be empty
    study_files: list[str]  # of the whole study, if Slicer's DICOM module loaded it
    points_lps_mm: Array | None = None


@dataclass(frozen=True, eq=False)
class LoadedStudy(Message):
    """A study that the worker has read, to become a case."""

    images: dict[str, ImageMessage]
    masks: dict[str, list[Patch]]  # one for each segment
    numbers: dict[str, float]
    names: dict[str, str]  # of the nodes
    key: str  # a hash of the T2's content
    identity: Json  # the fields of `scene.identity.SceneIdentity`
    origin: StudyOrigin
    reading: Json | None  # its lesions are in the order of their masks


@dataclass(frozen=True, eq=False)
class LoadedImage(Message):
    """One input that the worker has read, to become a node."""

    image: ImageMessage
    name: str
    high_b_value: float | None
    identity: Json
    source: Json  # see `workflows.series`
    dicom_files: list[str]


@dataclass(frozen=True, eq=False)
class AdditionalSeries(Message):
    """The part of a DICOM study that is loaded after its results."""

    series: list[Json]  # `uid`, `title` and `roles` of each
    images: dict[str, ImageMessage]  # keyed as `scene.additional_images.SERIES_TITLES`
    warnings: list[str]  # one for each image that could not be read


@dataclass(frozen=True, eq=False)
class AutomaticMasks(Message):
    """The masks that the engine segmented: the gland first, then the PZ."""

    masks: dict[str, Patch]
    pz_kind: str
    notes: list[str]  # from segmentation; they apply for as long as the gland is unedited
    flags: list[Any]
    gland_is_cut: bool


@dataclass(frozen=True, eq=False)
class DetectionMessage(Message):
    """One result. The worker caches the whole of it under `token`, for measuring and export."""

    token: str
    findings: Json  # as in findings.json
    maps: dict[str, Patch]  # probability, region and computed images; empty for a patient score
    finding_masks: list[Patch]
    automatic_masks: AutomaticMasks
    score_meaning: str
    risk: str | None  # the sentence on the risk group; None if it is withheld
    diffusion_to_t2: Array | None  # 4 × 4 in LPS, if registration moved the diffusion images


@dataclass(frozen=True, eq=False)
class AnalysedStudy(Message):
    """A study read from files, with its result or the `error_message` that prevented one."""

    study: LoadedStudy
    detection: DetectionMessage | None
    error_message: str = ""


@dataclass(frozen=True, eq=False)
class ReadingMessage(Message):
    """The reader's lesion masks, and `Reading.to_json()`, whose label n is the n-th mask."""

    lesions: list[Patch]
    reading: Json | None


@dataclass(frozen=True, eq=False)
class VisitMessage(Message):
    """One visit of a follow-up."""

    date: str
    study: SceneStudy
    lesions: list[Patch]
    findings_of: str | None  # the model that found `lesions`; None if they are the reader's


@dataclass(frozen=True, eq=False)
class FeatureMapMessage(Message):
    """One feature's map."""

    name: str
    names: list[str]  # all the features of its set
    values: Patch  # NaN outside its region
    display_range: list[float]
