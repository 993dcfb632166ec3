"""Sixteen gradient maps from five operators (Gholizadeh 2020)."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from .arguments import Array, MaskedImage, validate_feature_names
from .stencils import compute_stencil_maps

# Each operator's x stencil (towards higher columns); its transpose is y (towards higher rows).
X_STENCILS = {
    "sobel": np.outer([1, 2, 1], [-1, 0, 1]),
    "prewitt": np.outer([1, 1, 1], [-1, 0, 1]),
    "central": np.outer([0, 1, 0], [-0.5, 0, 0.5]),
    "intermediate": np.outer([0, 1, 0], [0, -1, 1]),
}
_DIAGONAL_STENCILS = {
    "sobel": np.array([[-2, -1, 0], [-1, 0, 1], [0, 1, 2]]),
    "prewitt": np.array([[-1, -1, 0], [-1, 0, 1], [0, 1, 1]]),
    "roberts": np.array([[0, 0, 0], [0, -1, 0], [0, 0, 1]]),
}
_ROBERTS_ANTIDIAGONAL = np.array([[0, 0, 0], [0, 0, -1], [0, 1, 0]])

_STENCILS: dict[str, tuple[Array, ...]] = {
    **{f"{operator}_x": (x,) for operator, x in X_STENCILS.items()},
    **{f"{operator}_y": (x.T,) for operator, x in X_STENCILS.items()},
    **{f"{operator}_diagonal": (stencil,) for operator, stencil in _DIAGONAL_STENCILS.items()},
    **{f"{operator}_magnitude": (x, x.T) for operator, x in X_STENCILS.items()},
    "roberts_magnitude": (_DIAGONAL_STENCILS["roberts"], _ROBERTS_ANTIDIAGONAL),
}
NAMES = tuple(_STENCILS)


def gradient_maps(
    image: ArrayLike, mask: ArrayLike, features: Iterable[str] | None = None
) -> dict[str, Array]:
    """Compute in-plane gradients, positive where the image brightens towards higher indices.

    x grows with the column, y with the row, and the diagonal with both. The Sobel, Prewitt and
    Roberts stencils are unscaled; `central` is half of next − previous, and `intermediate` is
    next − this.

    Parameters
    ----------
    image, mask : (slice, row, column) arrays
    features : list of str, optional
        Compute only these, of the 16 in NAMES.

    Returns
    -------
    dict of arrays
        For each feature, a value for each mask voxel, in the order of `image[mask]`.

    Examples
    --------
    >>> ramp = np.array([[[0, 2, 4]]])
    >>> gradient_maps(ramp, ramp == 2)["central_x"]
    array([2.])
    """
    return compute_stencil_maps(
        MaskedImage.from_arrays(image, mask), validate_feature_names(features, NAMES), _STENCILS
    )
