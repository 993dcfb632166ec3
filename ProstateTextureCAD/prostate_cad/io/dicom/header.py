"""Read the attributes of a DICOM file or of one of its frames, without the pixels."""

from __future__ import annotations

import math
import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from ...common.errors import InputError
from .files import DICOM_SUFFIXES, open_file

if TYPE_CHECKING:
    from pydicom import Dataset

# An element's remaining bytes, tag and parsed form, by its implicitness and first 8 bytes.
ElementCache = dict[tuple[bool, bytes], tuple[bytes, int, Any]]

# Vendors' tags, with their value representations, which archives often rewrite as UN.
_PRIVATE_TAGS = {
    "SiemensCreator": (0x0019_0010, "LO"),
    "SiemensBValue": (0x0019_100C, "IS"),
    "GECreator": (0x0043_0010, "LO"),
    "GEImageComponent": (0x0043_102F, "SS"),
    "GEBValue": (0x0043_1039, "IS"),
    "PhilipsCreator": (0x2001_0010, "LO"),
    "PhilipsBValue": (0x2001_1003, "FL"),
    "PhilipsScaleSlope": (0x2005_100E, "FL"),
    "UIHBValue": (0x0065_100A, "FD"),
    "UIHTileCount": (0x0065_1050, "DS"),
    "UIHTiles": (0x0065_1051, "SQ"),
}
_FIRST_PIXEL_TAG = 0x7FE0_0008
_UNCACHED_SYNTAXES = ("1.2.840.10008.1.2.1.99", "1.2.840.10008.1.2.2")  # deflated, big endian
_MAX_CACHED_BYTES = 4096  # of one element
_MAX_ATTRIBUTES = 20_000  # a scanner writes a few hundred


@dataclass(frozen=True, eq=False)
class DicomHeader:
    """Attributes by keyword. A frame of a multi-frame file has the same interface as a file."""

    path: Path
    elements: dict[int, Any]  # pydicom's elements, undecoded where possible
    frame_index: int = 0
    pixel_offset: int | None = None  # where the header ends; None if no pixels follow

    def get_values(self, keyword: str) -> tuple[Any, ...]:
        """Return the values of an attribute; empty if it is absent, empty or malformed."""
        return self._get_values(*_get_tag_and_vr(keyword))

    def has_attribute(self, keyword: str) -> bool:
        """Return whether an attribute is present, even if it is empty."""
        return _get_tag_and_vr(keyword)[0] in self.elements

    def get_text(self, keyword: str) -> str:
        """Return the values of an attribute as text, joined by backslashes."""
        return "\\".join(map(str, self.get_values(keyword))).strip()

    def decode_text(self, keyword: str, file_header: DicomHeader) -> str:
        """Decode a free-text attribute with the character set of `file_header`."""
        from pydicom.charset import convert_encodings, decode_bytes

        with silence_pydicom():
            encodings = convert_encodings(list(file_header.get_values("SpecificCharacterSet")))
            element = self.elements.get(_get_tag_and_vr(keyword)[0])
            stored = getattr(element, "value", None) or b""
            return decode_bytes(stored, encodings, {ord("^"), ord("=")}).strip("\0 ")

    def get_number(self, keyword: str) -> float | None:
        """Return the first value of an attribute; None unless it is a finite number."""
        return _convert_to_number(self.get_values(keyword))

    def get_integer(self, keyword: str) -> int | None:
        """Return `get_number`, truncated."""
        number = self.get_number(keyword)
        return None if number is None else int(number)

    def get_private_number(
        self, group: int, creator: str, offset: int, default_block: int
    ) -> float | None:
        """Return the private decimal string at `offset` in the block that `creator` reserves.

        `default_block` is used if an anonymiser has removed the reservation.
        """
        creators = {
            tag & 0xFF: "".join(self._get_values(tag, "LO")).strip().upper()
            for tag in self.elements
            if tag >> 8 == group << 8
        }
        creators.setdefault(default_block, creator)
        block = next((block for block, name in creators.items() if name == creator), None)
        if block is None:
            return None
        return _convert_to_number(self._get_values(group << 16 | block << 8 | offset, "DS"))

    def get_items(self, keyword: str) -> list[DicomHeader]:
        """Return the items of a sequence attribute."""
        element = self.elements.get(_get_tag_and_vr(keyword)[0])
        items = _get_sequence_items(element) if element else []
        return [DicomHeader(self.path, item) for item in items]

    def _get_values(self, tag: int, vr: str) -> tuple[Any, ...]:
        element = self.elements.get(tag)
        if element is None or element.value in (None, b"", ""):
            return ()
        if not element.is_raw:
            return _convert_to_tuple(element.value)
        return _decode_value(vr, element.value, element.is_little_endian)

    @property
    def sop_class(self) -> str:
        return self.get_text("SOPClassUID") or self.get_text("MediaStorageSOPClassUID")

    @property
    def frame_count(self) -> int:
        return int(self.get_number("NumberOfFrames") or 1)

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.get_number("Rows") or 0), int(self.get_number("Columns") or 0)

    def split_frames(self) -> list[DicomHeader]:
        """Return a header for each frame, with its functional groups at the top level."""
        shared = dict(self.elements)
        for tile in self.get_items("UIHTiles")[:1]:  # a mosaic has its first tile's position
            shared = tile.elements | shared
        for groups in self.get_items("SharedFunctionalGroupsSequence"):
            shared |= groups._flatten_groups()
        frame_groups = self.get_items("PerFrameFunctionalGroupsSequence")
        return [
            replace(self, elements=shared | groups._flatten_groups(), frame_index=index)
            for index, groups in enumerate(frame_groups)
        ] or [replace(self, elements=shared)]

    def _flatten_groups(self) -> dict[int, Any]:
        # Private groups repeat public attributes with stale values, so they are omitted.
        return {
            tag: element
            for group_tag, group in self.elements.items()
            if not (group_tag >> 16) % 2
            for item in _get_sequence_items(group)[:1]
            for tag, element in item.items()
        }

    @property
    def is_image(self) -> bool:
        return self.pixel_offset is not None and all(self.shape)

    @property
    def instance_key(self) -> tuple[str, str, int]:
        """A key that copies of a frame share. Some anonymisers give every file one UID."""
        uid = self.get_text("SOPInstanceUID") or str(self.path)
        return uid, self.get_text("InstanceNumber"), self.frame_index

    @property
    def patient_key(self) -> str:
        """The patient's ID, or else name; for comparison only."""
        return self.get_text("PatientID") or self.get_text("PatientName").upper().strip("^ ")


def read_header(path: Path, element_cache: ElementCache | None = None) -> DicomHeader:
    """Read a file up to its pixel data.

    Parameters
    ----------
    path : Path
    element_cache : dict, optional
        Pass one dict for consecutive files. Most elements of a series' files have identical bytes,
        and are then parsed once.

    Returns
    -------
    DicomHeader

    Raises
    ------
    InputError
        If the file is unreadable or corrupt.
    """
    from pydicom.filereader import read_partial

    has_pixels, attribute_counter = False, count()

    def is_at_pixels(tag: int, *_: object) -> bool:
        nonlocal has_pixels
        has_pixels = int(tag) >= _FIRST_PIXEL_TAG  # pydicom's own tags compare slowly
        if next(attribute_counter) > _MAX_ATTRIBUTES:
            raise create_corrupt_file_error(path)
        return has_pixels

    cache = {} if element_cache is None else element_cache
    with translate_read_errors(path), open_file(path) as stream:
        elements = {}
        if stream.read(132)[128:] == b"DICM":
            elements = dict(_read_elements(stream, False, lambda tag, *_: tag >> 16 != 2, cache))
        syntax = DicomHeader(path, elements).get_text("TransferSyntaxUID")
        first_element = stream.peek(6)[:6]
        if syntax and syntax not in _UNCACHED_SYNTAXES and first_element.startswith(b"\x08\0"):
            # Some files state the wrong transfer syntax. An explicit VR is two capital letters.
            is_implicit = not re.fullmatch(b"[A-Z]{2}", first_element[4:])
            elements.update(_read_elements(stream, is_implicit, is_at_pixels, cache))
        else:
            stream.seek(0)
            dataset = read_partial(stream, is_at_pixels, force=True)
            elements = _get_elements(dataset.file_meta) | _get_elements(dataset)
        return DicomHeader(path, elements, pixel_offset=stream.tell() if has_pixels else None)


def _read_elements(
    stream: BinaryIO,
    is_implicit: bool,
    stop_when: Callable[..., bool],
    cache: ElementCache,
) -> Iterator[tuple[int, Any]]:
    """Yield each tag and little-endian element, from `cache` if its bytes are the same."""
    from pydicom.dataelem import RawDataElement
    from pydicom.filereader import data_element_generator

    for _ in range(_MAX_ATTRIBUTES):
        # The first 8 bytes contain the tag and, for most elements, the length.
        key = is_implicit, stream.read(8)
        remainder, tag, element = cache.get(key, (b"", 0, None))
        actual = stream.read(len(remainder))
        if element is None or actual != remainder:
            start = stream.seek(-len(key[1]) - len(actual), os.SEEK_CUR)
            element = next(data_element_generator(stream, is_implicit, True, stop_when), None)
            if element is None:
                return
            tag, length = int(element.tag), stream.tell() - start - 8
            is_complete = not isinstance(element, RawDataElement) or (
                len(element.value or b"") == element.length
            )
            if is_complete and length <= _MAX_CACHED_BYTES:
                stream.seek(start + 8)
                cache[key] = stream.read(length), tag, element
        yield tag, element
    raise ValueError(f"more than {_MAX_ATTRIBUTES} attributes")


def redact_file_name(path: Path) -> str:
    """Return the last digits of a file name, whose other parts may be a name, a date or a UID."""
    suffix = path.suffix if path.suffix.lower() in DICOM_SUFFIXES else ""
    digits = re.search(r"(?<!\d)\d{1,5}$|\d{3}$|$", path.name.removesuffix(suffix))
    return f"…{digits[0] if digits else ''}{suffix}"


class CorruptDicomError(InputError):
    """A file that cannot be read to its end."""


def create_corrupt_file_error(path: Path) -> CorruptDicomError:
    """Create the error for `path`, with its name redacted."""
    name = redact_file_name(path)
    return CorruptDicomError(
        f"The DICOM file {name} is damaged or cut short: copy or export it again."
    )


@contextmanager
def silence_pydicom() -> Iterator[None]:
    """Silence pydicom, whose warnings quote header values: names, dates and UIDs."""
    from pydicom import config

    was_disabled, config.logger.disabled = config.logger.disabled, True
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        config.logger.disabled = was_disabled


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert any exception from reading `path` to an InputError that quotes no header value."""
    try:
        with silence_pydicom():
            yield
    except (InputError, MemoryError):
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(
            f"The DICOM file {redact_file_name(path)} cannot be read ({error.strerror})."
        ) from None
    except Exception:
        raise create_corrupt_file_error(path) from None


@cache
def _get_tag_and_vr(keyword: str) -> tuple[int, str]:
    from pydicom.datadict import dictionary_VR, keyword_dict

    # An ambiguous representation, such as "US or SS", is read as its first.
    return _PRIVATE_TAGS.get(keyword) or (keyword_dict[keyword], dictionary_VR(keyword)[:2])


@lru_cache(maxsize=4096)
def _decode_value(vr: str, value: bytes, is_little_endian: bool) -> tuple[Any, ...]:
    """Most values repeat from slice to slice, so each is decoded once."""
    from pydicom.dataelem import RawDataElement
    from pydicom.tag import Tag
    from pydicom.values import convert_value

    raw = RawDataElement(Tag(0), vr, len(value), value, 0, False, is_little_endian)
    try:
        with silence_pydicom():
            return _convert_to_tuple(convert_value(vr, raw))
    except Exception:
        return ()


def _convert_to_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if hasattr(value, "append") else (value,)


def _convert_to_number(values: tuple[Any, ...]) -> float | None:
    is_number = values and isinstance(values[0], int | float) and math.isfinite(values[0])
    return float(values[0]) if is_number else None


def _get_elements(dataset: Dataset) -> dict[int, Any]:
    return {int(tag): element for tag, element in dataset.items()}


def _get_sequence_items(element: Any) -> list[dict[int, Any]]:
    from pydicom.dataelem import convert_raw_data_element

    sequence = convert_raw_data_element(element) if element.is_raw else element
    return [_get_elements(item) for item in sequence.value] if sequence.VR == "SQ" else []
