"""Convert any diffusion protocol to an ADC map and weighted images on a working grid."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..common.errors import InputError
from ..diagnostics import Flag, FlagCode
from ..study import Study
from ..volume import Array, Box, Grid, Mask, Volume
from .adc_holes import find_unassessable_voxels
from .alignment import (
    RegistrationMode,
    RegistrationTarget,
    T2Alignment,
    align_to_t2,
    impute_invalid_voxels,
    resample_masks,
)
from .contrast import HighBContrast, measure_contrast
from .decay import SignalDecay, build_decay_from_adc, find_field_of_view, fit_decay, group_shells
from .registration import compute_edge_field
from .validation import validate_adc_contrast

DEFAULT_B_VALUE = 1400.0  # the minimum that PI-RADS asks of a high-b image

_FLAGGED_SHADING = 0.05  # a lower value gives only a note
_SHADING_MESSAGE = (
    "The high-b signal is uneven across the gland, as near a prosthesis or an endorectal coil. It "
    "was evened out, and a cancer may score lower than it should."
)


@dataclass(frozen=True, eq=False)
class DiffusionMaps:
    """Finite float32 arrays on `grid`, with invalid voxels imputed from their neighbours."""

    grid: Grid
    b_value: float  # of `weighted`
    input_names: tuple[str, ...]  # the study's inputs that the maps come from
    acquired: SignalDecay  # with the stated b-value, before shading correction
    corrected: SignalDecay
    contrast: HighBContrast
    alignment: T2Alignment
    valid: Mask  # measured: inside the field of view and not removed by a noise mask
    covered: Mask  # inside the field of view, less the holes that could hide a lesion
    notes: tuple[str, ...]
    flags: tuple[Flag, ...]

    @property
    def has_weighted_images(self) -> bool:
        """False if the maps come from an ADC alone."""
        return bool(self.acquired.images)

    @cached_property
    def adc(self) -> Array:
        """The ADC as measured, in 10⁻⁶ mm²/s."""
        return self._resample(self.acquired.adc)

    @cached_property
    def weighted(self) -> Array:
        """The corrected diffusion-weighted image at `b_value`."""
        return self.compute_weighted_image(self.b_value)

    def compute_weighted_image(self, b_value: float) -> Array:
        """Return the corrected image at `b_value` (s/mm²), from the nearest acquired b-value."""
        return self._resample(self.corrected.compute_weighted_image(b_value))

    def compute_uncorrected_image(self) -> Array:
        """Return `weighted` as a scanner computes it: from the stated b-value, with shading."""
        return self._resample(self.acquired.compute_weighted_image(self.b_value))

    def compute_contrast_matched_image(self) -> Array:
        """Return `weighted` computed from the estimated b-value instead of the stated one."""
        decay, estimate = self.corrected, self.contrast.b_value
        # The contrast cannot distinguish b-values below 800.
        if estimate and max(decay.images) > 750:
            decay = decay.assign_b_value(estimate)
        return self._resample(decay.compute_weighted_image(self.b_value))

    def _resample(self, image: Array) -> Array:
        (imputed,) = impute_invalid_voxels([image], self.acquired.valid, self.alignment.grid)
        return Volume(imputed, self.alignment.grid).resample_array(self.grid, extend=True)


def preprocess_diffusion(
    study: Study,
    grid: Grid,
    b_value: float = DEFAULT_B_VALUE,
    registration: RegistrationMode = "translation",
    input_names: tuple[str, ...] | None = None,
) -> DiffusionMaps:
    """Register a study's diffusion images to its T2, and correct their shading and b-value.

    Parameters
    ----------
    study : Study
        With its gland or PZ mask.
    grid : Grid
        The working grid.
    b_value : float
        The b-value of the result's `weighted` image, in s/mm².
    registration : {"none", "translation", "rigid", "affine"}
    input_names : tuple of str, optional
        `("adc",)`, `("adc", "high_b")`, `("dwi",)` or `("dti",)`. By default, the study's
        `diffusion_inputs`.

    Returns
    -------
    DiffusionMaps

    Raises
    ------
    InputError
        If the study has no diffusion, or its series has a single b-value.
    """
    input_names, target = (
        input_names or study.diffusion_inputs,
        RegistrationTarget.from_study(study),
    )
    decay = _build_decay(study, input_names, target, grid)
    moving = Volume(decay.registration_image, decay.grid)
    alignment = align_to_t2(target, moving, decay.covered, registration, "diffusion")
    decay = replace(decay, grid=alignment.grid)
    gland = alignment.map_mask(target.mask, decay.grid)
    if "adc" in input_names:
        validate_adc_contrast(study, alignment.transform)
    contrast = measure_contrast(decay, gland) if decay.images else HighBContrast()
    images = {b: image / contrast.gain for b, image in decay.images.items()}
    corrected = replace(decay, images=images)
    notes, flags = list(alignment.notes), list(alignment.flags)
    if "dti" in input_names:
        notes.append("The DTI series stands in for DWI: its mean diffusivity is taken as the ADC.")
    if "high_b" in input_names:
        corrected = corrected.assign_b_value(
            _resolve_b_value(study.high_b_value, contrast, notes, flags)
        )
    if contrast.shading > _FLAGGED_SHADING:
        flags.append(Flag(FlagCode.SIGNAL_INHOMOGENEITY, _SHADING_MESSAGE))
    elif contrast.shading:
        notes.append(_SHADING_MESSAGE)
    unassessable = find_unassessable_voxels(decay, gland)
    if unassessable.any():
        message = (
            f"The ADC is missing in {Volume(unassessable, decay.grid).volume_ml:.2g} ml of the "
            "gland where a lesion could lie. That part was not assessed: look at it on the T2 and "
            "the high-b image."
        )
        flags.append(Flag(FlagCode.ADC_HOLES, message))
    valid, covered = resample_masks(decay.valid, decay.covered & ~unassessable, decay.grid, grid)
    return DiffusionMaps(
        grid,
        b_value,
        input_names,
        decay,
        corrected,
        contrast,
        alignment,
        valid,
        covered,
        tuple(notes),
        tuple(flags),
    )


def _resolve_b_value(
    stated: float | None, contrast: HighBContrast, notes: list[str], flags: list[Flag]
) -> float:
    """Return the b-value to use for a high-b image, appending to `notes` and `flags`."""
    estimate = contrast.b_value or DEFAULT_B_VALUE
    label = f"about {round(estimate, -2):.0f} s/mm²"
    if not stated:
        origin = "read from its contrast with the ADC" if contrast.b_value else "assumed"
        notes.append(f"The high-b image has no b-value: {label} was {origin}.")
        return estimate
    if contrast.contradicts(stated):
        message = (
            f"The high-b image is said to have b = {stated:.0f}, but has the contrast of {label}, "
            "which was used. Check the b-value, and that the image belongs with this ADC."
        )
        flags.append(Flag(FlagCode.B_VALUE_MISMATCH, message))
        return estimate
    # Extrapolating down with an overstated b-value or an inflated ADC would erase lesions.
    upper_limit = max(estimate, DEFAULT_B_VALUE)
    is_measured = contrast.slope is not None
    return upper_limit if is_measured and stated > upper_limit + 300 else stated


def _build_decay(
    study: Study, input_names: tuple[str, ...], target: RegistrationTarget, grid: Grid
) -> SignalDecay:
    if not input_names:
        raise InputError("Diffusion is needed: give ADC with high-b, or a multi-b series.")
    if "adc" not in input_names:
        series = getattr(study, input_names[0])
        if len(group_shells(series)) < 2:
            raise InputError(
                f"{study.get_display_name(input_names[0])} has one b-value, and ADC needs two."
            )
        return fit_decay(series, target.compute_source_box(series.grid, grid))
    assert study.adc
    box = target.compute_source_box(study.adc.grid, grid)
    covered, images = find_field_of_view(study.adc.array, box), {}
    if "high_b" in input_names:
        assert study.high_b
        high_b = _resample_to_adc(study.high_b, study.adc, box)
        covered &= find_field_of_view(high_b, box)
        images[study.high_b_value or DEFAULT_B_VALUE] = high_b[box]
    return build_decay_from_adc(study.adc.crop(box), images, covered)


def _resample_to_adc(high_b: Volume, adc: Volume, box: Box) -> Array:
    """Resample `high_b` to the grid of `adc`.

    Two images that differ only in their origin may be one acquisition with one header shifted. If
    their edges correlate better voxel for voxel, the origin is ignored.
    """
    resampled = high_b.resample_array(adc.grid)
    differences = np.abs(high_b.grid.affine - adc.grid.affine).max(axis=0)
    if high_b.grid.shape != adc.grid.shape or differences[:3].max() > 1e-3 or differences[3] < 0.05:
        return resampled
    grid, valid = adc.grid.crop(box), find_field_of_view(resampled, box)
    adc_edges, resampled_edges, stored_edges = (
        compute_edge_field(Volume(image[box], grid), valid, grid.directions)
        for image in (adc.array, resampled, high_b.array)
    )
    is_header_right = adc_edges.correlate(resampled_edges) >= adc_edges.correlate(stored_edges)
    return resampled if is_header_right else high_b.array
