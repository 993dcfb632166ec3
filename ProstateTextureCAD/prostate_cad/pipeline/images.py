"""The preprocessing stage: a study's images, registered and checked, on a working grid."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..diagnostics import Flag
from ..preprocessing.alignment import RegistrationMode
from ..preprocessing.diffusion import DEFAULT_B_VALUE, DiffusionMaps, preprocess_diffusion
from ..preprocessing.grid import restrict_to_coverage
from ..preprocessing.quality import check_diffusion_quality
from ..study import Study
from ..volume import Array, Grid, Volume

if TYPE_CHECKING:
    from ..preprocessing.dti import DtiMaps


@dataclass(frozen=True, eq=False)
class PreprocessedImages:
    """The output of `preprocess_images`. Every array is on `grid`."""

    study: Study
    grid: Grid
    t2: Array
    diffusion_maps: DiffusionMaps | None = None
    dti_maps: DtiMaps | None = None
    notes: tuple[str, ...] = ()  # assumptions and corrections
    flags: tuple[Flag, ...] = ()

    @property
    def diffusion(self) -> DiffusionMaps:
        """`diffusion_maps`, for a method that requires them."""
        assert self.diffusion_maps, "diffusion was not among required_inputs"
        return self.diffusion_maps

    @property
    def dti(self) -> DtiMaps:
        """`dti_maps`, for a method that requires them."""
        assert self.dti_maps, "dti was not among required_inputs"
        return self.dti_maps

    def compute_weighted_images(self, b_values: Sequence[float]) -> dict[float, Array]:
        """Return the diffusion-weighted image at each of `b_values`, in s/mm²."""
        return {b_value: self.diffusion.compute_weighted_image(b_value) for b_value in b_values}

    def restrict_to_coverage(self, region: Volume) -> Volume:
        """Return the part of the mask `region` that the diffusion images cover."""
        return restrict_to_coverage(self.study, region, self.diffusion.covered, self.grid)


def preprocess_images(
    study: Study,
    grid: Grid,
    required_inputs: Collection[str] = (),
    b_value: float = DEFAULT_B_VALUE,
    registration: RegistrationMode = "translation",
) -> PreprocessedImages:
    """Resample the T2, and register, correct and check the required diffusion images.

    Parameters
    ----------
    study : Study
        With its gland or PZ mask, and the required series loaded.
    grid : Grid
        The working grid.
    required_inputs : collection of str
        Keys of `REQUIREMENT_LABELS`. With "adc" alone, a high-b image is ignored.
    b_value : float
        The b-value of `diffusion.weighted`, in s/mm².
    registration : {"none", "translation", "rigid", "affine"}
        The transform that may be applied to the diffusion images.

    Returns
    -------
    PreprocessedImages

    Raises
    ------
    InputError
        If the required images are missing, or too poor to assess.
    """
    diffusion = dti = None
    notes: tuple[str, ...] = ()
    flags: tuple[Flag, ...] = ()
    requires_weighted = "diffusion" in required_inputs or "multi_b" in required_inputs
    if requires_weighted or "adc" in required_inputs:
        input_names = study.diffusion_inputs if requires_weighted else study.select_inputs("adc")
        diffusion = preprocess_diffusion(study, grid, b_value, registration, input_names)
        notes, flags = diffusion.notes, check_diffusion_quality(study, diffusion)
    if "dti" in required_inputs:
        from ..preprocessing.dti import preprocess_dti

        dti = preprocess_dti(study, grid, registration)
        notes, flags = notes + dti.notes, flags + dti.flags
    t2 = study.image.resample_array(grid, extend=True)
    return PreprocessedImages(study, grid, t2, diffusion, dti, notes, flags)
