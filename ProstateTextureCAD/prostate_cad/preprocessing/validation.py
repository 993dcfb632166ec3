"""Reject images that are readable but are not what they were given as, and convert their units."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy import ndimage

from ..common.errors import InputError
from ..diagnostics import Flag, FlagCode
from ..features.local import apply_band_pass
from ..study import DiffusionSeries, Study, TensorVolume
from ..volume import Array, Grid, Mask, Volume

# The upper quartile of prostate diffusivity in 10⁻⁶ mm²/s. Healthy glands have 1,150 to 3,400.
_ADC_UPPER_QUARTILE_RANGE = (400.0, 6000.0)
_ADC_UNIT_FACTORS = (1.0, 1e3, 1e6, 1e12)  # 10⁻⁶ mm²/s, 10⁻³ mm²/s, mm²/s, m²/s
# A pelvis contains fluid. The 99th percentile of 211 real maps is 1,900 or more, and that of a
# map that is normalised to 0-1, or is exponential, reads as 1,000 or less.
_MIN_ADC_99TH_PERCENTILE = 1150.0
_MAX_NEGATIVE_FRACTION = 0.02
_SWAPPED_EVIDENCE = 0.12
# The ADC's correlation with the T2, less that with the high-b image. With one exception, which
# `_MAX_INVERTED_BRIGHTNESS` accepts, real maps have at least 0.38, or -0.04 without a high-b image.
_MIN_CONTRAST_WITH_HIGH_B, _MIN_CONTRAST_WITHOUT_HIGH_B = -0.15, -0.25
_MAX_INVERTED_BRIGHTNESS = 1.5  # of the gland, relative to the tissue around it
_DERIVED_VOLUME_CORRELATION = 0.93  # real weighted volumes reach 0.90, and ADC maps have 0.99
_MAX_REPEAT_LOG_DEVIATION = 0.5  # of a volume's median signal, from the mean at its b-value
_MIN_ISOTROPIC_SLICE_COUNT = 48
_REGION_SHAPE, _REGION_PIXEL_MM = (11, 26, 26), 2.0
_IMAGE_LABELS = {"t2": "the T2", "adc": "the ADC", "high_b": "the high-b image"}


@dataclass(frozen=True)
class _SamplingRegion:
    """A coarse 5 cm grid centred on the prostate, and the segmented tissue within it."""

    grid: Grid
    tissue: Mask

    @classmethod
    def from_study(cls, study: Study) -> _SamplingRegion:
        source = study.t2.grid if study.t2 else study.output_grid.reorient_to_lps()
        mask = study.gland or study.pz
        bounds = mask.crop_to_foreground().grid if mask else source
        centre = source.to_index(bounds.get_corners_lps().mean(axis=0))
        steps = np.array([max(round(3 / source.spacing_mm[0]), 1), 1, 1], float)
        steps[1:] = _REGION_PIXEL_MM / source.spacing_mm[1:]
        to_source = np.diag([*steps, 1])
        to_source[:3, 3] = np.rint(centre + 1e-3) - steps * (np.array(_REGION_SHAPE) // 2)
        grid = Grid(_REGION_SHAPE, source.affine @ to_source)
        tissue = mask.resample_array(grid) if mask else np.zeros(grid.shape, bool)
        return cls(grid, tissue if tissue.sum() >= 20 else np.ones(grid.shape, bool))

    def sample_voxels(self, volume: Volume) -> Array:
        return volume.resample_array(self.grid, nearest=True)

    def sample_signal(self, volume: Volume, name: str) -> Array:
        """Return the positive values of `volume` in the tissue. Raises InputError if none."""
        values = self.sample_voxels(volume)[self.tissue]
        if not (values > 0).any():
            raise InputError(
                f"{name} has no signal over the prostate: it misses the T2, or is empty there."
            )
        return values[values > 0]


def validate_geometry(study: Study) -> Study:
    """Check that the T2 is axial, and that no input has lost its geometry.

    Parameters
    ----------
    study : Study

    Returns
    -------
    Study
        With a flag if the T2's geometry is a default one that could also be real.

    Raises
    ------
    InputError
        If the T2 is not axial, or an input has the identity affine that saving a bare array gives.
    """
    if study.t2 is None:
        return study
    name, grid = study.get_display_name("t2"), study.t2.grid
    has_unit_spacing = bool((grid.spacing_mm == 1).all())
    is_thin = min(grid.shape) < _MIN_ISOTROPIC_SLICE_COUNT
    is_unpositioned = _is_unpositioned(study.output_grid)
    for input_name, source in study.sources.items():
        if (
            source.stored_grid
            and _is_identity(source.stored_grid)
            and (is_thin or not has_unit_spacing)
        ):
            raise InputError(
                f"{study.get_display_name(input_name)} has an identity affine: 1 mm voxels at the "
                "origin, as when an array is saved without its geometry. Copy the spacing, origin "
                "and orientation from the original image."
            )
    for axis, plane in ((1, "coronal"), (2, "sagittal")):
        is_thick = grid.spacing_mm[axis] > 1.5 * np.delete(grid.spacing_mm, axis).max()
        if grid.shape[axis] == 1 or is_thick:
            raise InputError(f"{name} is a {plane} image; an axial T2 is needed.")
    if is_unpositioned or (has_unit_spacing and is_thin):
        message = (
            "The T2 has the default origin or 1 mm voxels, as when an array is saved without its "
            "geometry. Check its voxel size, and which side is the patient's left."
        )
        return replace(study, flags=(*study.flags, Flag(FlagCode.DEFAULT_GEOMETRY, message)))
    return study


def validate_images(study: Study, input_names: Collection[str]) -> Study:
    """Validate newly read MR images, and convert ADC and tensors to 10⁻⁶ mm²/s.

    Parameters
    ----------
    study : Study
    input_names : collection of str
        The inputs that have not been validated yet.

    Returns
    -------
    Study
        Without negative ADC or high-b values, and without an ADC map among the DWI's volumes. The
        ADC is otherwise as measured, on the scanner's own scale.

    Raises
    ------
    InputError
        If images are swapped, identical, normalised or outside the T2, if a unit is unknown, or if
        the signal does not decay with the b-values.
    """
    region = _SamplingRegion.from_study(study)
    if not _IMAGE_LABELS.keys().isdisjoint(input_names):
        study = _validate_scalar_images(study, region)
    for input_name in ("dwi", "dti"):
        series, name = getattr(study, input_name), study.get_display_name(input_name)
        if input_name in input_names and isinstance(series, DiffusionSeries):
            study = _remove_derived_volume(study, input_name, region)
            _validate_signal_decay(getattr(study, input_name), region, name)
        elif input_name in input_names and isinstance(series, TensorVolume):
            mean_diffusivity = Volume(np.einsum("...ii", series.array) / 3, series.grid)
            if (factor := _find_unit_factor(region.sample_signal(mean_diffusivity, name))) is None:
                raise InputError(f"{name} does not contain diffusion tensors in any unit.")
            study = replace(study, dti=TensorVolume(series.array * np.float32(factor), series.grid))
    return study


def validate_adc_contrast(study: Study, diffusion_to_t2: Array | None) -> None:
    """Reject an exponential ADC, whose contrast is inverted.

    Within the gland, a true ADC rises with the T2 signal and falls with the high-b signal.

    Parameters
    ----------
    study : Study
        It is checked only if it has a T2, an ADC, and a gland or PZ.
    diffusion_to_t2 : (4, 4) ndarray or None
        The transform of LPS space that aligns the ADC and the high-b image with the T2.

    Raises
    ------
    InputError
        If the ADC clearly does the opposite.
    """
    if not (study.t2 and study.adc and (study.gland or study.pz)):
        return
    region = _SamplingRegion.from_study(study)
    grid = region.grid
    if diffusion_to_t2 is not None:
        grid = grid.apply_transform(np.linalg.inv(diffusion_to_t2))
    images = [study.adc.resample_array(grid), study.t2.resample_array(region.grid)]
    images += [study.high_b.resample_array(grid)] if study.high_b else []
    is_measured = study.adc.resample_array(grid, nearest=True) > 0
    tissue, surroundings = region.tissue & is_measured, images[0][~region.tissue & is_measured]
    if np.count_nonzero(tissue) < 100:
        return
    # Muscle and fat diffuse more slowly than the gland, so they are brighter on an exponential ADC.
    gland_level = np.median(images[0][tissue])
    if surroundings.size and gland_level > _MAX_INVERTED_BRIGHTNESS * np.median(surroundings):
        return
    if study.high_b:
        # Fat, which a misplaced mask includes, is also bright on the T2 and dark on both others.
        tissue &= images[2] >= np.median(images[2][tissue]) / 2
    spacing_mm = region.grid.spacing_mm
    details = np.array(
        [apply_band_pass(image / (image.max() or 1), tissue, spacing_mm) for image in images]
    )
    if not details.std(axis=1).all():
        return
    _, with_t2, *with_high_b = np.corrcoef(details)[0]
    minimum = _MIN_CONTRAST_WITH_HIGH_B if with_high_b else _MIN_CONTRAST_WITHOUT_HIGH_B
    if with_t2 - sum(with_high_b) < minimum:
        raise InputError(
            f"{study.get_display_name('adc')} is bright where the T2 is dark, like an exponential "
            "ADC (eADC) or a high-b image. Give the ordinary ADC map."
        )


def _is_unpositioned(grid: Grid) -> bool:
    """Return whether `grid` starts at the origin and is not oblique, as no scanner's grid is."""
    return bool(np.count_nonzero(grid.affine[:3]) == 3)


def _is_identity(grid: Grid) -> bool:
    """Return whether `grid` is the identity in LPS or RAS, in any axis order."""
    return _is_unpositioned(grid) and bool((grid.spacing_mm == 1).all())


def _validate_scalar_images(study: Study, region: _SamplingRegion) -> Study:
    for input_name in ("adc", "high_b"):
        if (image := getattr(study, input_name)) and image.array.min() < 0:
            _validate_not_standardised(image, region, study.get_display_name(input_name))
            fields: dict[str, Any] = {input_name: Volume(np.maximum(image.array, 0), image.grid)}
            study = replace(study, **fields)
    images = {name: image for name in _IMAGE_LABELS if (image := getattr(study, name))}
    signals = {n: region.sample_signal(v, study.get_display_name(n)) for n, v in images.items()}
    if len(images) < 2:
        return study
    samples = {name: image.resample_array(region.grid) for name, image in images.items()}
    for first, second in combinations(images, 2):
        if _compute_correlation(samples[first], samples[second], region.tissue) > 0.995:
            raise InputError(
                f"{study.get_display_name(second)}, given as {_IMAGE_LABELS[second]}, is the same "
                f"image as {_IMAGE_LABELS[first]}."
            )
    if study.adc and study.t2:
        _validate_not_swapped(study, study.adc, region, signals, samples)
        adc = _convert_adc_unit(study.adc, signals["adc"], study.get_display_name("adc"))
        study = replace(study, adc=adc)
    return study


def _validate_not_standardised(image: Volume, region: _SamplingRegion, name: str) -> None:
    """Reject z-scores: negative regions that are neither noise nor a constant padding value."""
    values = region.sample_voxels(image)
    is_negative = (values < 0) & (values > image.array.min())
    is_coherent = ndimage.binary_erosion(values < 0, np.ones((1, 3, 3))) & is_negative
    array = image.array[image.array != 0]
    has_unit_variance = abs(array.mean()) < 0.05 and abs(array.std() - 1) < 0.05
    if is_coherent.mean() > _MAX_NEGATIVE_FRACTION or has_unit_variance:
        raise InputError(
            f"{name} has negative values over whole regions, as after z-score normalisation. Give "
            "the image with the scanner's values."
        )


def _validate_not_swapped(
    study: Study,
    adc: Volume,
    region: _SamplingRegion,
    signals: Mapping[str, Array],
    samples: Mapping[str, Array],
) -> None:
    name = study.get_display_name("adc")
    is_high_b_adc_like = study.high_b and _is_plausible_adc(study.high_b, signals["high_b"])
    if is_high_b_adc_like and (
        _compute_swap_evidence(samples, region.tissue) > _SWAPPED_EVIDENCE
        or (
            _find_unit_factor(signals["adc"]) is None
            and _compute_swap_evidence(samples, region.tissue) > -0.3
        )
    ):
        raise InputError(
            f"{name} and {study.get_display_name('high_b')} look swapped: the ADC behaves like a "
            "high-b image, and the high-b image like an ADC."
        )
    t2_pixel_mm = study.image.grid.spacing_mm[1:].max()
    if t2_pixel_mm > 1.1 and t2_pixel_mm > 1.5 * adc.grid.spacing_mm[1:].max():
        raise InputError(
            f"{name} and {study.get_display_name('t2')} look swapped: the ADC is the finer image."
        )


def _compute_swap_evidence(samples: Mapping[str, Array], tissue: Mask) -> float:
    """Return a score that is positive if `adc` and `high_b` are swapped, at any intensity scale.

    Fluid is bright on T2 and ADC but not on high-b, whose histogram has the longer upper tail.
    """

    def compute_score(name: str) -> float:
        image = samples[name]
        masks = (tissue, np.ones_like(tissue))
        correlation = np.mean([_compute_correlation(samples["t2"], image, mask) for mask in masks])
        median, tail = np.percentile(image[image > 0], [50, 95])
        return float(correlation - 0.25 * np.log(tail / median))

    return compute_score("high_b") - compute_score("adc")


def _find_unit_factor(diffusivities: Array) -> float | None:
    """Return the factor that converts prostate `diffusivities` to 10⁻⁶ mm²/s, or None."""
    minimum, maximum = _ADC_UPPER_QUARTILE_RANGE
    quartile = float(np.percentile(diffusivities, 75))
    return next((f for f in _ADC_UNIT_FACTORS if minimum <= quartile * f <= maximum), None)


def _is_plausible_adc(image: Volume, signal: Array) -> bool:
    if (factor := _find_unit_factor(signal)) is None:
        return False
    voxels = image.array.ravel()[:: max(image.array.size // 200_000, 1)]
    voxels = np.concatenate([voxels[voxels > 0], signal])
    return bool(np.percentile(voxels, 99) * factor >= _MIN_ADC_99TH_PERCENTILE)


def _convert_adc_unit(adc: Volume, signal: Array, name: str) -> Volume:
    factor = _find_unit_factor(signal)
    if factor is None or not _is_plausible_adc(adc, signal):
        raise InputError(
            f"{name} is not an ADC map: its median of {np.median(signal):.3g} over the prostate "
            f"and its maximum of {adc.array.max():.3g} fit no unit of diffusivity. Is it "
            "normalised, an exponential ADC, a T2 or a high-b image?"
        )
    return adc if factor == 1 else Volume(adc.array * np.float32(factor), adc.grid)


def _compute_correlation(first: Array, second: Array, mask: Mask) -> float:
    """Return Pearson's correlation where both are positive in `mask`; 0 if it is undefined."""
    mask = mask & (first > 0) & (second > 0)
    if mask.sum() < 20 or np.ptp(first[mask]) == 0 or np.ptp(second[mask]) == 0:
        return 0.0
    return float(np.corrcoef(first[mask], second[mask])[0, 1])


def _remove_derived_volume(study: Study, input_name: str, region: _SamplingRegion) -> Study:
    """Remove an ADC or exponential ADC map that a converter stored as one of a series' volumes."""
    series: DiffusionSeries = getattr(study, input_name)
    samples = np.array([region.sample_voxels(Volume(v, series.grid)).ravel() for v in series.array])
    derived = _find_derived_volume(samples, series.b_values)
    if derived is None:
        return study
    is_kept = np.arange(len(samples)) != derived
    gradients = None if series.gradients is None else series.gradients[is_kept]
    series = DiffusionSeries(
        series.array[is_kept], series.grid, series.b_values[is_kept], gradients
    )
    note = f"Volume {derived} of the diffusion series is a derived ADC map, and was left out."
    fields: dict[str, Any] = {input_name: series}
    return replace(study, **fields).add_notes(note)


def _find_derived_volume(samples: Array, b_values: Array) -> int | None:
    """Find the row of `samples` that follows the other rows' ADC more than their signal model.

    A derived map spoils the fit for the true volumes too, so among several such rows the one
    without which the others fit best is returned.
    """
    floors = 1e-3 * samples.max(axis=1, keepdims=True)
    if len(samples) < 3 or not floors.all():
        return None
    log_samples = np.log(np.maximum(samples, floors))
    candidates = []
    for index, sample in enumerate(samples):
        other_b, others = np.delete(b_values, index), np.delete(log_samples, index, axis=0)
        if np.ptp(other_b) < 200:
            continue
        level, offsets = others.mean(axis=0), other_b - other_b.mean()
        adc = -(offsets @ others) / (offsets @ offsets)
        predicted = np.exp(level - (b_values[index] - other_b.mean()) * adc)
        tissue = level >= np.median(level)
        with_adc = abs(_compute_correlation(sample, adc, tissue))
        if with_adc > max(
            _DERIVED_VOLUME_CORRELATION, _compute_correlation(sample, predicted, tissue)
        ):
            residual = (others - level + np.outer(offsets, adc))[:, tissue].std(axis=1).mean()
            candidates.append((round(float(residual), 4), -with_adc, index))
    return min(candidates)[2] if candidates else None


def _validate_signal_decay(series: DiffusionSeries, region: _SamplingRegion, name: str) -> None:
    """Raise InputError unless the signal falls with the b-values as that of tissue does."""
    b_values, shells = np.unique(series.b_values.round(-1), return_inverse=True)
    volumes = (Volume(volume, series.grid) for volume in series.array)
    log_signals = np.log([np.median(region.sample_signal(volume, name)) for volume in volumes])
    shell_signals = np.bincount(shells, log_signals) / np.bincount(shells)
    adc = 1e6 * (shell_signals[0] - shell_signals[-1]) / max(np.ptp(b_values), 1)
    is_rising = (np.diff(shell_signals) > 0.05) & (np.diff(b_values) >= 100)
    is_outlier = np.abs(log_signals - shell_signals[shells]) > _MAX_REPEAT_LOG_DEVIATION
    if is_rising.any() or is_outlier.any() or not 300 < adc < 4000:
        raise InputError(
            f"{name} does not lose signal with its b-values as tissue does: are they in the "
            "order of its volumes and in s/mm², and is no volume a derived map?"
        )
