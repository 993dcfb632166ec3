"""Validation of a fitted model's fields, which may come from any file. Each raises ValueError."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..volume import Array


def check_condition(condition: Any, message: str) -> None:
    """Raise ValueError(`message`) unless `condition` is true."""
    if not condition:
        raise ValueError(message)


def check_numbers(name: str, value: Any, *shape: int | None, allow_infinite: bool = False) -> None:
    """Check that a field is a finite number, or a float32 or float64 array of them.

    Parameters
    ----------
    name : str
        The field's name, for the message.
    value : object
    *shape : int or None
        The array's shape, where None allows any length. Without it, `value` must be a scalar.
    allow_infinite : bool
    """
    if shape:
        _check_array(name, value, shape, (np.float32, np.float64))
    else:
        is_number = isinstance(value, int | float)
        check_condition(is_number, f"{name} must be a number, not {type(value).__name__}")
    is_valid = ~np.isnan(value) if allow_infinite else np.isfinite(value)
    check_condition(is_valid.all(), f"{name} contains NaN or infinity")


def check_indices(name: str, value: Any, length: int | None, start: int, stop: int) -> None:
    """Check that the field `name` is a vector of `length` integers in `range(start, stop)`."""
    _check_array(name, value, (length,), (np.int32, np.int64))
    is_in_range = (value >= start) & (value < stop)
    check_condition(is_in_range.all(), f"{name} must be from {start} to {stop - 1}")


def check_count(name: str, value: Any, max_value: int = 2**20) -> None:
    """Check that the field `name` is an int from 1 to `max_value`."""
    is_valid = type(value) is int and 1 <= value <= max_value
    check_condition(is_valid, f"{name} must be an integer from 1 to {max_value}")


def to_feature_matrix(values: Array, width: int, dtype: type = np.float64) -> Array:
    """Return `values` as a contiguous (row, feature) array, which must have `width` columns."""
    matrix: Array = np.ascontiguousarray(values, dtype)
    message = f"the model reads {width} features, but values has the shape {matrix.shape}"
    check_condition(matrix.shape[1:] == (width,), message)
    return matrix


def _check_array(
    name: str, value: Any, shape: tuple[int | None, ...], dtypes: tuple[type, ...]
) -> None:
    if not (
        isinstance(value, np.ndarray)
        and value.dtype in dtypes
        and value.ndim == len(shape)
        and all(expected in (None, size) for expected, size in zip(shape, value.shape, strict=True))
    ):
        allowed = " or ".join(dtype.__name__ for dtype in dtypes)
        raise ValueError(f"{name} must be an array of {allowed} with the shape {shape}")
