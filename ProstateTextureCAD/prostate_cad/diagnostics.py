"""The typed state of a result: quality flags, anatomical coverage and status."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Literal, Self

_MIN_COMPLETE_FRACTION = 0.99


class FlagCode(StrEnum):
    """Stable identifiers of flags. docs/flags.md documents each value."""

    GLAND_TRUNCATED = auto()
    GLAND_UNCERTAIN = auto()
    PZ_SHAPE = auto()
    REGISTRATION_FAILED = auto()
    LARGE_OFFSET = auto()
    B_VALUE_MISMATCH = auto()
    SIGNAL_INHOMOGENEITY = auto()
    ADC_HOLES = auto()
    ADC_SPARSE = auto()
    INCOMPLETE_COVERAGE = auto()
    LOW_SNR = auto()
    COARSE_RESOLUTION = auto()
    DIFFUSION_UNUSABLE = auto()
    ACQUISITIONS_DISAGREE = auto()
    NOT_PROSTATE_STUDY = auto()
    DEFAULT_GEOMETRY = auto()
    WEAK_MODEL = auto()
    PATIENT_SCORE_AT_CHANCE = auto()
    UNSPECIFIED = auto()  # read from a scene that stored only the message


class Flag(str):
    """A reason to doubt a whole result: the message for the reader, with a code for programs.

    Parameters
    ----------
    code : FlagCode
        The only part that code may compare.
    message : str
        The flag's value as a string.

    Examples
    --------
    >>> flag = Flag(FlagCode.LOW_SNR, "The signal is low.")
    >>> print(flag.code, flag)
    low_snr The signal is low.
    """

    code: FlagCode

    def __new__(cls, code: FlagCode, message: str) -> Self:
        flag = super().__new__(cls, message)
        flag.code = code
        return flag

    def __reduce__(self) -> tuple[type[Self], tuple[FlagCode, str]]:
        return type(self), (self.code, str(self))

    def to_json(self) -> dict[str, str]:
        """Return the `code` and `message` as a JSON object."""
        return {"code": self.code.value, "message": str(self)}

    @classmethod
    def from_json(cls, value: Mapping[str, str] | str) -> Self:
        """Restore a flag from the output of `to_json`, or from a stored message with no code."""
        if isinstance(value, str):
            return cls(FlagCode.UNSPECIFIED, value)
        return cls(FlagCode(value["code"]), value["message"])


class ResultStatus(StrEnum):
    """The model's conclusion about a study."""

    SUSPICIOUS = auto()  # at least one lesion is listed
    CLEAR = auto()  # no lesion and no flag, with the whole gland assessed
    INDETERMINATE = auto()


@dataclass(frozen=True)
class Coverage:
    """The anatomy that a method assessed.

    Attributes
    ----------
    region : {"gland", "pz", "image", "patient"}
        "image" is the searched part of an ultrasound image. "patient" is one score for the gland,
        with no voxel assessed.
    fraction : float
        The fraction of `region` that the images cover.
    is_truncated : bool
        Whether the gland extends beyond the T2.
    has_margin : bool
        Whether tissue around `region` was assessed too.
    """

    region: Literal["gland", "pz", "image", "patient"] = "gland"
    fraction: float = 1.0
    is_truncated: bool = False
    has_margin: bool = False

    @property
    def is_complete(self) -> bool:
        """Whether the whole gland was assessed voxel by voxel."""
        is_covered = self.fraction >= _MIN_COMPLETE_FRACTION
        return self.region == "gland" and is_covered and not self.is_truncated

    def describe(self) -> str:
        """Return the sentences that tell the reader what was and was not assessed."""
        match self.region:
            case "patient":
                return "Assessed: the gland. This method does not locate lesions."
            case "image":
                return (
                    "Only the searched part of the image was assessed; the rest is unknown, "
                    "not healthy."
                )
            case "pz":
                extent = "the peripheral zone only"
            case _ if self.is_truncated:
                extent = "the part of the gland within the T2"
            case _:
                extent = "the whole gland"
        if self.has_margin:
            extent += " and a margin round it"
        if self.fraction < _MIN_COMPLETE_FRACTION:
            extent += f", less the {1 - self.fraction:.0%} that the images do not cover"
        remainder = "" if self.is_complete else " The rest of the gland is unknown, not healthy."
        return f"Assessed: {extent}.{remainder}"
