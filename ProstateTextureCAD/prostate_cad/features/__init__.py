"""Texture and shape features: arrays in, arrays out."""

from importlib import import_module
from typing import Any

# Resolved on first use, so that importing one family never costs another's imports.
_EXPORTS = {
    "first_order_maps": "texture.first_order",
    "glcm_maps": "texture.glcm",
    "directional_glcm_maps": "texture.glcm",
    "edge_maps": "texture.edges",
    "gradient_maps": "texture.gradients",
    "gabor_maps": "texture.filters",
    "kirsch_maps": "texture.filters",
}
__all__ = ["warm_up"]
__all__ += _EXPORTS


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)


def warm_up() -> None:
    """Compile every feature's kernels into numba's disk cache, so that no later call waits.

    Examples
    --------
    >>> warm_up()
    """
    import numpy as np

    from . import regional
    from .shape import harmonics
    from .texture import autocorrelation, edges, filters, first_order, glcm, gradients

    for dtype in (np.float32, np.float64):
        image, mask = np.arange(18).reshape(2, 3, 3).astype(dtype), np.ones((2, 3, 3), bool)
        for function in (
            first_order.first_order_maps,
            glcm.glcm_maps,
            glcm.directional_glcm_maps,
            edges.edge_maps,
            gradients.gradient_maps,
            filters.gabor_maps,
            filters.kirsch_maps,
            autocorrelation.compute_autocorrelation_maps,
            regional.statistics_features,
            regional.glcm_features,
            regional.run_length_features,
        ):
            function(image, mask)
    harmonics.compute_reconstruction_errors(mask, (1, 1, 1))
