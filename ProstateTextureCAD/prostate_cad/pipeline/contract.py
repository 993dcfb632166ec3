"""What a method must provide. Everything else in the pipeline is shared."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, Self

import numpy as np

from ..common.errors import InputError
from ..diagnostics import Flag
from ..learning.storage import storable
from ..lesions.candidates import Candidates, find_candidates
from ..study import Study
from ..volume import Array, Grid, Mask, Volume
from .images import PreprocessedImages

if TYPE_CHECKING:
    from .model import Model


@dataclass(frozen=True, eq=False)
class Features:
    """The table that a method computes for one study. It never depends on labels or on a fit.

    A patient-level method has one row, and its `mask` is the gland.
    """

    grid: Grid  # the working grid
    mask: Mask  # the voxels described, on `grid`; it covers `assessed` and may hold more
    names: tuple[str, ...]
    values: Array  # float32, (voxel, feature), voxels in the order of `image[mask]`
    assessed: Volume  # where the map is reported: a mask on a crop of the study's own grid
    extras: Mapping[str, Array] = field(default_factory=dict)  # other inputs of the score, by name
    notes: tuple[str, ...] = ()  # assumptions and corrections, for the result's warnings
    flags: tuple[Flag, ...] = ()  # reasons to doubt the whole result, shown at its top

    @cached_property
    def region(self) -> Mask:
        """The assessed voxels of the working grid."""
        return self.assessed.resample_array(self.grid) & self.mask

    def get_columns(self, names: Sequence[str]) -> Array:
        """Return the (voxel, feature) table of the features in `names`."""
        return self.values[:, [self._get_column_index(name) for name in names]]

    def get_column(self, name: str) -> Array:
        """Return one feature's value in every row."""
        return self.values[:, self._get_column_index(name)]

    def scatter_to_image(self, values: Array) -> Array:
        """Convert one value a row to an image on the working grid, 0 outside `mask`."""
        image = np.zeros(self.grid.shape, np.float32)
        image[self.mask] = values
        return image

    def _get_column_index(self, name: str) -> int:
        if name not in self.names:
            raise InputError(f"The method has no feature {name}.")
        return self.names.index(name)


def stack_columns(maps: Mapping[str, Array]) -> tuple[tuple[str, ...], Array]:
    """Convert named per-voxel values to the `names` and `values` of `Features`."""
    return tuple(maps), np.stack(list(maps.values()), axis=1, dtype=np.float32)


class TrainingExample(Protocol):
    """A labelled study. `features` and `lesion` may be read from disk at each use."""

    @property
    def patient(self) -> str: ...
    @property
    def cancer(self) -> bool: ...
    @property
    def psa_density(self) -> float | None: ...
    @property
    def features(self) -> Features: ...
    @property
    def lesion(self) -> Mask:
        """Significant cancer, on the grid of `features`."""


class Fit(Protocol):
    """What a method learned: a dataclass that is marked `storable`."""

    @property
    def names(self) -> tuple[str, ...]:
        """The features that it reads."""


@storable
@dataclass(frozen=True)
class UntrainedFit:
    """The fit of a method that learns nothing but its calibration."""

    stored_name = "Untrained"

    names: tuple[str, ...]


@dataclass(frozen=True)
class Explanation:
    """Why some rows of a study's features score as they do."""

    # What each named feature adds to the ranking score of the given rows.
    compute_contributions: Callable[[Mask], Mapping[str, float]]
    get_values: Callable[[str], Array]  # a feature's value in every row, in its label's unit
    get_label: Callable[[str], str]


@dataclass(frozen=True)
class MethodSource:
    """Where a method comes from, and how `evaluate` tests it by default."""

    citation: str
    aucs: Mapping[str, float] = field(default_factory=dict)  # the paper's best, by variant
    folds: int | None = None  # None leaves one patient out
    repeats: int = 1
    test: Literal["mann-whitney", "wilcoxon", "t-test"] = "wilcoxon"
    designs_tried: int | None = None  # by this project, on the bundled models' own patients


@dataclass(frozen=True, kw_only=True)
class Method[F: Fit](ABC):
    """A frozen dataclass of settings, with four required steps and some optional ones.

    Users change a field with `--set NAME=VALUE`, within what its annotation allows. A model file
    that lacks a field gets the default.
    """

    name: ClassVar[str]
    title: ClassVar[str]  # one line for lists
    source: ClassVar[MethodSource]
    # Each variant and the keys of `REQUIREMENT_LABELS` that it needs, fewest first.
    variants: ClassVar[Mapping[str, tuple[str, ...]]]
    region: ClassVar[Literal["gland", "pz", "image"]] = "gland"
    output_level: ClassVar[Literal["maps", "patient"]] = "maps"
    automatic_pz: ClassVar[Literal["learned", "parabola"]] = "learned"
    # Values for settings that older model files lack, where today's default would change a result.
    legacy_settings: ClassVar[Mapping[str, Any]] = {}

    variant: str

    def __post_init__(self) -> None:
        if self.variant not in self.variants:
            choices = ", ".join(self.variants)
            raise InputError(f'{self.name} has no variant "{self.variant}": choose from {choices}')

    @property
    def required_inputs(self) -> tuple[str, ...]:
        """The keys of `REQUIREMENT_LABELS` that a study must satisfy."""
        return self.variants[self.variant]

    @abstractmethod
    def preprocess(self, study: Study) -> PreprocessedImages:
        """Choose the working grid and preprocess a study that has its gland and PZ masks."""

    @abstractmethod
    def extract_features(
        self, images: PreprocessedImages, names: Sequence[str] | None = None
    ) -> Features:
        """Compute all the features, for training; or at least `names`, for detection."""

    @abstractmethod
    def fit(self, examples: Sequence[TrainingExample], warm_start: F | None = None) -> F:
        """Select, tune and train, deterministically. A costly search may reuse `warm_start`."""

    @abstractmethod
    def score(self, fit: F, features: Features) -> Array:
        """Give each row an uncalibrated score, higher for cancer and roughly linear in log-odds."""

    @classmethod
    def create_untrained_model(cls) -> Model | None:
        """Create a model that needs no training and no file, if the method has one."""
        return None

    def get_prevalence(self) -> float | None:
        """Return the prevalence of cancer to calibrate at, if the method is meant for triage.

        Such a method's scores also take clinical values, its operating points are set by their
        rate of false findings, and it has risk groups.
        """
        return None

    def adapt_to_protocol(self, study: Study) -> Self:
        """Return the method with the settings that come from `study`, such as b-values."""
        return self

    def compute_ranking_scores(self, fit: F, features: Features, scores: Array) -> Array:
        """Compute one value a row, whose peak within a lesion ranks and scores the lesion."""
        return scores

    def find_candidates(
        self, probability: Volume, threshold: float, ranking_scores: Array
    ) -> Candidates:
        """Segment the regions whose `probability` reaches `threshold`."""
        return find_candidates(probability, threshold, ranking_scores)

    def explain(self, fit: F, features: Features) -> Explanation | None:
        """Attribute the scores to features; None if the method cannot."""
        return None

    def summarise_fit(self, fit: F) -> Mapping[str, Any]:
        """Return JSON metadata of `fit` for the card, such as the tuned parameters."""
        return {}


class AdaptiveMethod[F: Fit](Method[F]):
    """A method whose training can start from a finished model, its parent."""

    @abstractmethod
    def load_parent(self) -> Model | None:
        """Load the model to start from; None if training starts from scratch."""

    @abstractmethod
    def get_parent_weight(self, fit: F) -> float:
        """Return the parent's weight in `fit`, from 0 to 1."""

    @abstractmethod
    def remove_parent(self) -> Self:
        """Return the same method with no parent."""


def load_parent_model(method: Method) -> Model | None:
    """Load the model that training `method` starts from, if there is one."""
    return method.load_parent() if isinstance(method, AdaptiveMethod) else None
