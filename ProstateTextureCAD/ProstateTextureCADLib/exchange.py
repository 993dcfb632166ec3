"""Serialization between Slicer and the worker: JSON, with its arrays in .npy files beside it."""

from __future__ import annotations

import base64
import json
import zlib
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Message:
    """The base of every dataclass that can be sent between the two processes."""


@dataclass(frozen=True, eq=False)
class ImageMessage(Message):
    """Voxels in patient space: `affine` takes (slice, row, column, 1) to LPS millimetres.

    `array` is (slice, row, column), a series (volume, slice, row, column) or tensors
    (slice, row, column, 3, 3). `gradients` are LPS vectors, one a volume. `key` names the array's
    content, so that a worker that still holds it is not sent it again.
    """

    array: Array
    affine: Array
    b_values: Array | None = None
    gradients: Array | None = None
    key: str | None = None


@dataclass(frozen=True, eq=False)
class Patch(Message):
    """The non-zero part of an array on the T2's grid, with the index of its first voxel."""

    array: Array
    corner: Array

    @classmethod
    def crop(cls, array: Array, corner: Any = (0, 0, 0)) -> Patch:
        """Crop an array, whose first voxel has the index `corner`, to its non-zero part."""
        corner = np.array(corner, int)
        for axis in range(3):
            nonzero = np.flatnonzero(array.any(axis=tuple({0, 1, 2} - {axis})))
            if not nonzero.size:
                return cls(array[:0, :0, :0], np.zeros(3, int))
            array = array[(*[slice(None)] * axis, slice(nonzero[0], nonzero[-1] + 1))]
            corner[axis] += nonzero[0]
        return cls(np.ascontiguousarray(array), corner)

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Patch:
        """Return the mask that `to_json` serialized."""
        bits = np.frombuffer(zlib.decompress(base64.b64decode(content["bits"])), np.uint8)
        array = np.unpackbits(bits, count=np.prod(content["shape"])).reshape(content["shape"])
        return cls(array.view(bool), np.array(content["corner"]))

    def to_json(self) -> dict[str, Any]:
        """Return a mask as compressed JSON values, to store in a node or a file."""
        bits = base64.b64encode(zlib.compress(np.packbits(self.array).data, 1)).decode()
        return {"bits": bits, "shape": list(self.array.shape), "corner": self.corner.tolist()}

    @property
    def is_empty(self) -> bool:
        """Whether the patch has no voxel."""
        return not self.array.size

    @property
    def box(self) -> tuple[slice, ...]:
        """The slices that select the patch in the full array."""
        return tuple(map(slice, self.corner, self.corner + self.array.shape))

    @property
    def checksum(self) -> str:
        """Identifies the values and their position."""
        return f"{compute_checksum(self.array)} {self.corner.tolist()}"

    def extract_box(self, box: tuple[slice, ...]) -> Array:
        """Return the values in `box` of the same grid, which are 0 outside the patch."""
        start, stop = np.array([(part.start, part.stop) for part in box]).T
        values = np.zeros(stop - start, self.array.dtype)
        first = np.maximum(start, self.corner)
        last = np.minimum(stop, self.corner + self.array.shape)
        if (first < last).all():
            source_box = tuple(map(slice, first - self.corner, last - self.corner))
            values[tuple(map(slice, first - start, last - start))] = self.array[source_box]
        return values

    def expand(self, shape: tuple[int, ...]) -> Array:
        """Return the full array of this `shape`."""
        return self.extract_box(tuple(slice(0, length) for length in shape))


def compute_checksum(array: Array) -> str:
    """Return the CRC and shape of an array. It is fast enough to compare after each edit."""
    return f"{zlib.crc32(np.ascontiguousarray(array).data):08x} {list(array.shape)}"


def encode(value: Any, directory: Path, cached_keys: set[str] | None = None) -> str:
    """Serialize `value` as one line of ASCII JSON, with its arrays as files in `directory`.

    An image whose key is in `cached_keys` is not written again. `cached_keys` is then set to the
    keys in `value`, which the receiver caches when it decodes the line.
    """
    counter, cached_keys = count(), set() if cached_keys is None else cached_keys
    previous = cached_keys.copy()
    cached_keys.clear()

    def encode_item(item: Any) -> Any:
        if isinstance(item, ImageMessage) and item.key:
            cached_keys.add(item.key)
            if item.key in previous:
                return {"$kind": ImageMessage.__name__, **vars(item), "array": None}
        if isinstance(item, Message):
            return {"$kind": type(item).__name__, **vars(item)}
        if isinstance(item, np.ndarray):
            path = directory / f"{next(counter)}.npy"
            np.save(path, item)
            return {"$array": path.name}
        if isinstance(item, np.generic):
            return item.item()
        if isinstance(item, Path):
            return str(item)
        raise TypeError(f"{type(item).__name__} cannot be sent to or from the worker")

    return json.dumps(value, default=encode_item)


def decode(text: str, directory: Path, cached_arrays: dict[str, Array] | None = None) -> Any:
    """Deserialize the output of `encode`. `cached_arrays` keeps keyed images for the next call."""
    message_types = {
        message_type.__name__: message_type for message_type in Message.__subclasses__()
    }
    cached_arrays = {} if cached_arrays is None else cached_arrays
    previous = cached_arrays.copy()
    cached_arrays.clear()

    def decode_item(item: dict[str, Any]) -> Any:
        if item.get("$kind") == ImageMessage.__name__ and (key := item["key"]):
            item["array"] = cached_arrays[key] = (
                previous[key] if item["array"] is None else item["array"]
            )
            cached_arrays[key].flags.writeable = False
        if "$array" in item:
            return np.load(directory / item["$array"])
        return message_types[item.pop("$kind")](**item) if "$kind" in item else item

    return json.loads(text, object_hook=decode_item)
