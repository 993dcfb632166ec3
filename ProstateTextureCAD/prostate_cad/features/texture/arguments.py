"""Validation and conversion of the arguments that texture functions share."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...common.errors import InputError
from ..jit import compile_kernel

Array = NDArray[Any]
ValueRange = tuple[float, float]

MAX_WINDOW = 51
MAX_LEVELS = 256


@dataclass(frozen=True)
class MaskedImage:
    """A finite, contiguous float image with a boolean mask and a quantisation range."""

    image: Array
    mask: Array
    range_min: float
    range_width: float

    @classmethod
    def from_arrays(
        cls, image: ArrayLike, mask: ArrayLike, value_range: ValueRange | None = None
    ) -> MaskedImage:
        """Validate and convert an image and its mask.

        Parameters
        ----------
        image, mask : (slice, row, column) arrays
        value_range : (min, max), optional
            Quantisation range; by default that of the whole image.

        Returns
        -------
        MaskedImage

        Raises
        ------
        InputError
            If the shapes differ, a value is not finite or `value_range` is empty.
        """
        image, mask = np.asarray(image), np.asarray(mask)
        if image.ndim != 3 or not image.size:
            raise InputError(f"The image must be (slice, row, column); its shape is {image.shape}.")
        if mask.shape != image.shape:
            raise InputError(f"The mask's shape is {mask.shape} but the image's is {image.shape}.")
        if image.dtype.kind not in "buif" or mask.dtype.kind not in "buif":
            raise InputError("The image and the mask must have real numeric dtypes.")
        fits_float32 = np.can_cast(image.dtype, np.float32)
        image = np.ascontiguousarray(image, np.float32 if fits_float32 else np.float64)
        range_min, range_max = float(image.min()), float(image.max())
        if not np.isfinite(range_max - range_min):
            raise InputError("The image contains NaN or infinite values.")
        if mask.dtype.kind == "f" and np.isnan(mask).any():
            raise InputError("The mask contains NaN values.")
        if value_range is not None:
            if np.shape(value_range) != (2,) or not 0 < value_range[1] - value_range[0] < np.inf:
                raise InputError(f"value_range must be a finite (low, high), not {value_range}.")
            range_min, range_max = map(float, value_range)
        return cls(image, mask.astype(bool, copy=False), range_min, range_max - range_min)

    def quantise(self, values: Array, levels: int) -> Array:
        """Quantise `values` into `levels` equal bins from 0, clipping to the end bins."""
        grey_levels = np.empty(values.shape, np.uint8)
        _quantise_values(
            values.ravel(), self.range_min, self.range_width, float(levels), grey_levels.ravel()
        )
        return grey_levels


@compile_kernel
def _quantise_values(
    values: Array, range_min: float, range_width: float, levels: float, grey_levels: Array
) -> None:
    for i in range(values.size):
        # Dividing last puts an integer that lies on a bin's edge in the upper bin, exactly.
        level = (values[i] - range_min) * levels / range_width
        level = level if level > 0.0 else 0.0  # also the 0 / 0 of a constant image
        grey_levels[i] = np.int32(level if level < levels else levels - 1.0)


def validate_window(window: int) -> int:
    """Return `window` as an int; raise InputError unless it is odd and from 3 to MAX_WINDOW."""
    if not isinstance(window, Integral) or not 3 <= window <= MAX_WINDOW or window % 2 == 0:
        raise InputError(f"window must be an odd number from 3 to {MAX_WINDOW}, not {window}.")
    return int(window)


def validate_levels(levels: int) -> int:
    """Return `levels` as an int; raise InputError unless it is from 2 to MAX_LEVELS."""
    if not isinstance(levels, Integral) or not 2 <= levels <= MAX_LEVELS:
        raise InputError(f"levels must be an integer from 2 to {MAX_LEVELS}, not {levels}.")
    return int(levels)


def validate_feature_names(
    features: Iterable[str] | None,
    default_names: tuple[str, ...],
    valid_names: tuple[str, ...] = (),
) -> tuple[str, ...]:
    """Validate and deduplicate requested feature names, preserving their order.

    Parameters
    ----------
    features : str, iterable of str or None
        None selects `default_names`.
    default_names, valid_names : tuple of str
        `valid_names` defaults to `default_names`.

    Returns
    -------
    tuple of str

    Raises
    ------
    InputError
        If a name is not in `valid_names`.
    """
    if features is None:
        return default_names
    valid_names = valid_names or default_names
    names = (features,) if isinstance(features, str) else tuple(dict.fromkeys(features))
    for name in names:
        if name not in valid_names:
            raise InputError(
                f"There is no feature {name!r}. Choose from: {', '.join(valid_names)}."
            )
    return names
