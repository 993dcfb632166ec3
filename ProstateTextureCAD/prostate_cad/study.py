"""One patient's images, segmentations and clinical values, and the table of these inputs."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from .common.reading import Reading
from .common.segment_roles import redact_segment_name
from .diagnostics import Flag
from .dicom_source import DicomSource
from .volume import Array, Grid, Volume

InputKind = Literal[
    "image", "series", "ultrasound", "map", "dicom", "segment", "points", "reading", "number"
]


@dataclass(frozen=True)
class InputSpec:
    """One input that a user can provide. The Slicer panel receives these fields as JSON."""

    name: str  # the keyword of `load_study`, the column of a case table and the field of `Study`
    kind: InputKind  # selects the reader
    label: str  # for messages, in mid-sentence case
    help: str
    unit: str = ""
    limits: tuple[float, float] | None = None  # the minimum and maximum of a number


# A new input is an entry here and a field of `Study`. The commands, the case tables, the loader
# and the panel all read this table.
INPUTS = {
    spec.name: spec
    for spec in (
        InputSpec("t2", "image", "T2", "Axial T2-weighted image."),
        InputSpec("adc", "image", "ADC", "ADC map, in any usual unit."),
        InputSpec("high_b", "image", "high-b image", "High b-value image, acquired or calculated."),
        InputSpec(
            "high_b_value", "number", "b-value", "The high-b's b-value.", "s/mm²", (400, 5000)
        ),
        InputSpec("dwi", "series", "multi-b DWI", "Multi-b series, with its .bval beside it."),
        InputSpec("dti", "series", "DTI", "DTI series with .bval and .bvec, or a tensor volume."),
        InputSpec("dicom", "dicom", "DICOM study", "A study's DICOM directory or zip archive."),
        InputSpec("ultrasound", "ultrasound", "ultrasound image", "B-mode image or volume."),
        InputSpec(
            "pixel_mm", "number", "pixel size", "The ultrasound's pixel size.", "mm", (0.005, 5)
        ),
        InputSpec("map", "map", "imported map", "Another tool's probability or detection map."),
        InputSpec("gland", "segment", "gland", "The whole gland."),
        InputSpec("pz", "segment", "peripheral zone", "The peripheral zone."),
        InputSpec("lesion", "segment", "lesion", "Drawn lesions, one to a label or segment."),
        InputSpec("reference", "segment", "reference tissue", "Tissue to standardise the T2 by."),
        InputSpec(
            "points", "points", "extreme points", "The gland's six extreme points (.mrk.json)."
        ),
        InputSpec(
            "reading", "reading", "reading", "The reader's scores of the drawn lesions (.json)."
        ),
        InputSpec("psa", "number", "PSA", "Prostate-specific antigen.", "ng/ml", (0, 20_000)),
        InputSpec("age", "number", "age", "The patient's age.", "years", (1, 120)),
    )
}


def get_input_names(*kinds: InputKind) -> tuple[str, ...]:
    """Return the names of the inputs of these `kinds`, in the order of `INPUTS`."""
    return tuple(name for name, spec in INPUTS.items() if spec.kind in kinds)


IMAGE_INPUTS = get_input_names("image", "series", "ultrasound", "map")
SEGMENT_INPUTS = get_input_names("segment")
NUMBER_INPUTS = get_input_names("number")
PATH_INPUTS = tuple(name for name in INPUTS if name not in NUMBER_INPUTS)

# What a model can require of a study, and how messages describe it.
REQUIREMENT_LABELS = {
    "t2": "an axial T2",
    "diffusion": "diffusion (ADC with high-b, or a multi-b series)",
    "adc": "an ADC map",
    "multi_b": "a multi-b DWI series",
    "dti": "a DTI series or tensor volume",
    "ultrasound": "a B-mode ultrasound image",
    "map": "another tool's map",
    "psa": "the PSA",
    "lesion": "a drawn lesion",
    "reference": "a reference-tissue segment",
}
# The sets of inputs that satisfy each requirement, in order of preference.
INPUTS_BY_REQUIREMENT: dict[str, tuple[tuple[str, ...], ...]] = {
    requirement: ((requirement,),) for requirement in REQUIREMENT_LABELS
} | {
    "diffusion": (("adc", "high_b", "high_b_value"), ("dwi",), ("adc", "high_b"), ("dti",)),
    "adc": (("adc",), ("dwi",)),
    "multi_b": (("dwi",),),
}


def select_inputs(requirement: str, available_inputs: Collection[str]) -> tuple[str, ...]:
    """Select the preferred set of inputs that satisfies a requirement.

    Parameters
    ----------
    requirement : str
        A key of `REQUIREMENT_LABELS`, or an input's name.
    available_inputs : collection of str
        Input names.

    Returns
    -------
    tuple of str
        Empty if `available_inputs` do not satisfy `requirement`.
    """
    options = INPUTS_BY_REQUIREMENT.get(requirement, ((requirement,),))
    return next((names for names in options if set(names).issubset(available_inputs)), ())


def list_satisfied_requirements(available_inputs: Collection[str]) -> tuple[str, ...]:
    """Return the keys of `REQUIREMENT_LABELS` that `available_inputs` satisfy."""
    return tuple(name for name in REQUIREMENT_LABELS if select_inputs(name, available_inputs))


@dataclass(frozen=True, eq=False)
class DiffusionSeries:
    """Diffusion-weighted volumes, (volume, slice, row, column), with b-values in s/mm².

    `gradients` has one unit LPS vector for each volume, which is zero if it has no direction.
    """

    array: Array
    grid: Grid
    b_values: Array
    gradients: Array | None = None


@dataclass(frozen=True, eq=False)
class TensorVolume:
    """Diffusion tensors, (slice, row, column, 3, 3), in 10⁻⁶ mm²/s."""

    array: Array
    grid: Grid


@dataclass(frozen=True, eq=False)
class LesionPart:
    """One label or segment of the `lesion` input."""

    label: int  # its value in the file, or its 1-based index if values repeat
    name: str  # free text that may identify the patient; empty in a plain label map
    mask: Volume  # boolean and not empty; in a study, on the grid of `Study.image`

    @property
    def display_name(self) -> str:
        """The anatomical terms of `name`, for results."""
        return redact_segment_name(self.name)


@dataclass(frozen=True, eq=False)
class InputSource:
    """Where one input of a study came from."""

    display_name: str = ""  # for error messages only: it may contain a path
    sha256: str = ""
    stored_grid: Grid | None = None  # of an image, before reorientation
    patient_digest: str = ""  # of the patient ID in its header, to detect mixed patients


@dataclass(frozen=True, eq=False)
class Study:
    """The inputs of one examination.

    MR images are finite float32 in LPS order (see `Grid.reorient_to_lps`), each on its own grid.
    Masks are boolean, on the grid of `image`. ADC is in 10⁻⁶ mm²/s, and 0 where the scanner gave
    no value. An ultrasound image keeps its stored order, in which depth increases with the row.
    """

    output_grid: Grid  # the stored grid of the T2 or ultrasound image

    t2: Volume | None = None
    adc: Volume | None = None
    high_b: Volume | None = None
    high_b_value: float | None = None
    dwi: DiffusionSeries | None = None
    dti: DiffusionSeries | TensorVolume | None = None
    ultrasound: Volume | None = None
    map: Volume | None = None  # another tool's scores, unchanged; may be all zero

    gland: Volume | None = None
    pz: Volume | None = None
    lesion: Volume | None = None  # empty for a case that is segmented as having no lesion
    lesion_parts: tuple[LesionPart, ...] = ()  # `lesion` is their union
    reference: Volume | None = None  # reference tissue for standardising T2
    points_lps_mm: Array | None = None  # the gland's six extreme points
    automatic: tuple[str, ...] = ()  # the names of the masks that the engine segmented
    is_gland_truncated: bool = False  # by the edge of the T2, so that its volume is too low

    reading: Reading | None = None
    psa: float | None = None  # ng/ml
    age: float | None = None

    notes: tuple[str, ...] = ()
    flags: tuple[Flag, ...] = ()  # reasons to doubt a result
    sources: Mapping[str, InputSource] = field(default_factory=dict)  # by input name
    dicom: DicomSource | None = None
    synthetic: bool = False

    @property
    def image(self) -> Volume:
        """The T2 or ultrasound image, which masks and results are aligned with."""
        image = self.t2 or self.ultrasound
        assert image is not None
        return image

    @property
    def gland_volume_ml(self) -> float | None:
        """The volume of `gland`; None without a gland and a T2."""
        return self.gland.volume_ml if self.gland and self.t2 else None

    @property
    def psa_density(self) -> float | None:
        """PSA over gland volume, in ng/ml²; None if part of the gland was not scanned."""
        volume_ml = None if self.is_gland_truncated else self.gland_volume_ml
        return self.psa / volume_ml if self.psa is not None and volume_ml else None

    @property
    def hashes(self) -> dict[str, str]:
        """The SHA-256 of each loaded input, by input name."""
        return {name: source.sha256 for name, source in self.sources.items() if source.sha256}

    @property
    def dti_grid(self) -> Grid | None:
        """The stored grid of the DTI."""
        return self.sources.get("dti", InputSource()).stored_grid

    @property
    def auto_selected_inputs(self) -> tuple[str, ...]:
        """The inputs that were selected from a DICOM study automatically."""
        return self.dicom.auto_selected_inputs if self.dicom else ()

    @property
    def diffusion_inputs(self) -> tuple[str, ...]:
        """The loaded inputs that provide the ADC and the weighted image; empty if none do."""
        return replace(self, dicom=None).select_inputs("diffusion")

    def select_inputs(self, requirement: str) -> tuple[str, ...]:
        """Select the inputs that satisfy `requirement`, including unread DICOM series.

        Parameters
        ----------
        requirement : str
            A key of `REQUIREMENT_LABELS`, or an input's name.

        Returns
        -------
        tuple of str
            Input names; empty if the study does not satisfy `requirement`.
        """
        unread = set(self.dicom.unread_series if self.dicom else ())
        available = unread | {name for name in INPUTS if getattr(self, name, None) is not None}
        if requirement == "diffusion" and isinstance(self.dti, TensorVolume):
            available.remove("dti")  # tensors have no weighted image
        if requirement == "diffusion" and {"adc", "high_b"} <= available and "dwi" in unread:
            available.remove("dwi")  # the pair is sufficient, even without its b-value
        names = select_inputs(requirement, available)
        return tuple(name for name in names if name != "high_b_value")

    def get_display_name(self, input_name: str) -> str:
        """Return the name of an input for error messages: its file, if it has one."""
        source = self.sources.get(input_name, InputSource())
        return source.display_name or f"The {INPUTS[input_name].label}"

    def update_source(self, input_name: str, **fields: Any) -> Study:
        """Return a copy in which these `fields` of one input's `InputSource` are replaced."""
        source = replace(self.sources.get(input_name, InputSource()), **fields)
        return replace(self, sources={**self.sources, input_name: source})

    def add_notes(self, *notes: str) -> Study:
        """Return a copy with those of `notes` appended that it does not have yet."""
        return replace(self, notes=tuple(dict.fromkeys((*self.notes, *notes))))
