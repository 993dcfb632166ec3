"""The 20 diffusivity and anisotropy features of a diffusion tensor (Gholizadeh 2020)."""

from __future__ import annotations

import numpy as np

from ...volume import Array

# Display labels. λ1 ≥ λ2 ≥ λ3 are the tensor's eigenvalues.
FEATURE_LABELS = {
    "md": "mean diffusivity",
    "lambda1": "axial diffusivity (λ1)",
    "lambda2": "middle diffusivity (λ2)",
    "lambda3": "smallest diffusivity (λ3)",
    "rd": "radial diffusivity",
    "lambda1_minus_lambda2": "diffusivity difference λ1 − λ2",
    "lambda1_minus_lambda3": "diffusivity difference λ1 − λ3",
    "lambda2_minus_lambda3": "diffusivity difference λ2 − λ3",
    "volume_diffusivity": "volume diffusivity",
    "surface_12": "surface diffusivity λ1·λ2",
    "surface_13": "surface diffusivity λ1·λ3",
    "surface_23": "surface diffusivity λ2·λ3",
    "fa": "fractional anisotropy",
    "ra": "relative anisotropy",
    "volume_ratio": "volume ratio of diffusion",
    "linear": "linear anisotropy",
    "planar": "planar anisotropy",
    "spherical": "sphericity of diffusion",
    "attenuation": "spread of signal attenuation over directions",
    "mode": "mode of anisotropy",
}
NAMES = tuple(FEATURE_LABELS)

_ATTENUATION_B_VALUE = 1600e-6  # the paper's b-value, per unit of diffusivity


def compute_tensor_features(eigenvalues: Array) -> dict[str, Array]:
    """Compute the 20 features in NAMES from tensor eigenvalues.

    Shape measures are Westin's, divided by the trace. `mode` is 3√6 det(A/‖A‖) of the deviatoric
    part A. The paper does not define `attenuation`; here it is exp(−bλ3) − exp(−bλ1) at b = 1600
    s/mm².

    Parameters
    ----------
    eigenvalues : (3, ...) array
        Non-negative, in descending order, in 10⁻⁶ mm²/s.

    Returns
    -------
    dict of float32 arrays
        Ratios are 0 for a zero tensor.
    """
    first, second, third = eigenvalues = np.asarray(eigenvalues, float)
    md = eigenvalues.mean(axis=0)
    deviations = eigenvalues - md
    deviation_norm = np.linalg.norm(deviations, axis=0)
    volume = first * second * third
    maps = (
        *(md, first, second, third, (second + third) / 2),
        *(first - second, first - third, second - third),
        *(volume, first * second, first * third, second * third),
        np.sqrt(1.5) * _divide_or_zero(deviation_norm, np.linalg.norm(eigenvalues, axis=0)),
        _divide_or_zero(deviation_norm, np.sqrt(3) * md),
        _divide_or_zero(volume, md**3),
        *(
            _divide_or_zero(numerator, 3 * md)
            for numerator in (first - second, 2 * (second - third), 3 * third)
        ),
        np.exp(-_ATTENUATION_B_VALUE * third) - np.exp(-_ATTENUATION_B_VALUE * first),
        # Without anisotropy the mode is a ratio of rounding errors.
        3
        * np.sqrt(6)
        * _divide_or_zero(
            deviations.prod(axis=0), deviation_norm**3 * (deviation_norm > 1e-6 * md)
        ),
    )
    return {name: values.astype(np.float32) for name, values in zip(NAMES, maps, strict=True)}


def _divide_or_zero(numerator: Array, denominator: Array) -> Array:
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0)
