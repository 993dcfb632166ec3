"""Compute feature maps from a DTI series or a tensor volume."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..common.errors import InputError
from ..diagnostics import Flag
from ..features.diffusion.tensor import compute_tensor_features
from ..study import DiffusionSeries, Study, TensorVolume
from ..volume import Array, Grid, Mask, Volume
from . import motion, tensors
from .alignment import (
    RegistrationMode,
    RegistrationTarget,
    align_to_t2,
    impute_invalid_voxels,
    resample_masks,
)
from .decay import MAX_ADC, MIN_ADC, find_field_of_view

_MOTION_FADE_MM = 8.0  # single volumes are noisy: the bladder and rectum help to register them


@dataclass(frozen=True, eq=False)
class DtiMaps:
    """The 20 tensor features on a working grid, with invalid voxels imputed."""

    maps: Mapping[str, Array]
    valid: Mask
    covered: Mask
    notes: tuple[str, ...] = ()
    flags: tuple[Flag, ...] = ()


def compute_tensor_maps(study: Study) -> dict[str, Volume]:
    """Return `md` (10⁻⁶ mm²/s) and `fa` of the uncorrected fit, on the DTI grid of `study`."""
    dti = _validate_dti(study)
    md, fa = tensors.compute_md_and_fa(_get_tensor_components(dti))
    return {"md": Volume(md, dti.grid), "fa": Volume(fa, dti.grid)}


def preprocess_dti(study: Study, grid: Grid, registration: RegistrationMode = "affine") -> DtiMaps:
    """Correct motion, fit and smooth the tensors, register them, and compute their features.

    Parameters
    ----------
    study : Study
        With a DTI, and its gland or PZ mask.
    grid : Grid
        The working grid.
    registration : {"none", "translation", "rigid", "affine"}

    Returns
    -------
    DtiMaps

    Raises
    ------
    InputError
        If the DTI is missing, or has too few b-values or directions.
    """
    dti = _validate_dti(study)
    target = RegistrationTarget.from_study(study)
    box = target.compute_source_box(dti.grid, grid)
    source = dti.grid.crop(box)
    if isinstance(dti, DiffusionSeries):
        is_lowest_b = dti.b_values == dti.b_values.min()
        covered = find_field_of_view(dti.array[is_lowest_b.argmax()], box)
        series = DiffusionSeries(
            dti.array[(slice(None), *box)], source, dti.b_values, dti.gradients
        )
        series = motion.correct_motion(series, target.compute_weights(source, _MOTION_FADE_MM))
        fitted, unweighted = _get_tensor_components(series), series.array[is_lowest_b].mean(axis=0)
    else:
        trace = np.trace(dti.array, axis1=3, axis2=4)
        covered = find_field_of_view(trace, box)
        fitted, unweighted = tensors.extract_components(dti.array[box]), trace[box]
    md = fitted[:3].mean(axis=0)
    valid = covered & (md >= MIN_ADC) & (md <= 2 * MAX_ADC)
    log_tensors = tensors.smooth_log_tensors(
        np.stack(impute_invalid_voxels(tensors.compute_logarithms(fitted), valid, source)), valid
    )
    alignment = align_to_t2(target, Volume(unweighted, source), covered, registration, "DTI")
    # Eigenvalues do not depend on the axes, so the tensors need no reorientation.
    log_tensors = np.stack(
        [
            Volume(component, alignment.grid).resample_array(grid, extend=True)
            for component in log_tensors
        ]
    )
    return DtiMaps(
        compute_tensor_features(np.exp(tensors.compute_eigenvalues(log_tensors))),
        *resample_masks(valid, covered, alignment.grid, grid),
        alignment.notes,
        alignment.flags,
    )


def _validate_dti(study: Study) -> DiffusionSeries | TensorVolume:
    dti = study.dti
    if dti is None:
        raise InputError("A DTI series or a tensor volume is needed.")
    if isinstance(dti, DiffusionSeries):
        if dti.gradients is None:
            raise InputError(f"{study.get_display_name('dti')} has no gradient directions.")
        columns = tensors.build_design_matrix(dti.b_values, dti.gradients) * [*[1e3] * 6, 1]
        if np.linalg.matrix_rank(columns, tol=1e-2) < 7:
            raise InputError(
                f"{study.get_display_name('dti')} cannot give a tensor, which needs two b-values "
                "and six independent directions."
            )
    return dti


def _get_tensor_components(dti: DiffusionSeries | TensorVolume) -> Array:
    if isinstance(dti, TensorVolume):
        return tensors.extract_components(dti.array)
    assert dti.gradients is not None
    return tensors.fit_tensors(dti.array, dti.b_values, dti.gradients)
