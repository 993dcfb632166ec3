"""Which stacks can serve as each input, and how the candidates rank."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...common.errors import InputError
from .classification import (
    get_description_words,
    is_fat_suppressed,
    is_named_adc,
    is_named_fat_suppressed,
    is_named_localiser,
    is_named_with_adc,
    is_single_shot,
)
from .geometry import is_axial
from .stack import MIN_HIGH_B, FrameStack

RankKey = tuple[float, ...]  # the greatest is preferred

OVERRIDE_HINT = "give it by itself: its directory, one of its files, or STUDY:SERIES_NUMBER"

_PREFERRED_HIGH_B = 1400
_MAX_FITTED_B = 1100
_MAX_PROSTATE_FIELD_MM = 280  # wider images are of the whole pelvis
_MAX_PROSTATE_SLICE_MM = 4.5
_MIN_COVERAGE_MM = 36  # less is an aborted scan


@dataclass(frozen=True)
class SelectionRule:
    """How the series for one input is selected."""

    label: str
    accepts: Callable[[FrameStack], bool]
    rank_key: Callable[[FrameStack], RankKey]


def select_high_b_value(stack: FrameStack) -> float | None:
    """Return the b-value of `stack` that is nearest 1400 s/mm²; None if all are under 600."""
    high_b_values = [b for b in stack.shells if b >= MIN_HIGH_B]
    return min(high_b_values, key=lambda b: (abs(b - _PREFERRED_HIGH_B), -b), default=None)


def rank_diffusion(stack: FrameStack) -> RankKey:
    """Rank by coverage, then by resolution, and put the series of a DTI last."""
    is_dti = stack.may_be_dti or bool(get_description_words(stack.first_frame) & {"dti", "mddw"})
    return _covers_gland(stack), _has_prostate_resolution(stack), not is_dti


def _covers_gland(stack: FrameStack) -> bool:
    return stack.is_tiled or bool(np.ptp(stack.depths_mm) >= _MIN_COVERAGE_MM)


def _has_prostate_resolution(stack: FrameStack) -> bool:
    frame = stack.first_frame
    field_mm = np.multiply(frame.shape, frame.get_values("PixelSpacing")).min()
    thickness_mm = frame.get_number("SliceThickness") or 0
    return bool(field_mm <= _MAX_PROSTATE_FIELD_MM and thickness_mm <= _MAX_PROSTATE_SLICE_MM)


def _is_t2(stack: FrameStack) -> bool:
    frame = stack.first_frame
    if stack.kind != "t2" or is_fat_suppressed(frame):
        return False
    is_diagnostic = _covers_gland(stack) and _has_prostate_resolution(stack)
    return (is_diagnostic and not is_single_shot(frame)) or not is_named_localiser(frame)


def _rank_t2(stack: FrameStack) -> RankKey:
    frame = stack.first_frame
    return (
        not is_named_fat_suppressed(frame),
        not is_named_localiser(frame),
        not stack.is_multi_echo,
        _covers_gland(stack),
        _has_prostate_resolution(stack),
        not is_single_shot(frame),
        frame.get_text("MRAcquisitionType") != "3D",
        stack.is_original,
    )


def _is_adc(stack: FrameStack) -> bool:
    """Some scanners give their ADC the attributes of a weighted image."""
    is_single_weighted = stack.kind == "weighted" and stack.volume_count == 1
    return stack.kind == "adc" or (is_single_weighted and is_named_adc(stack.first_frame))


def _rank_adc(stack: FrameStack) -> RankKey:
    """Rank by the evidence that it is an ADC and not a weighted image."""
    if stack.kind == "adc":
        return 1, 0
    frame = stack.first_frame
    names_weighting = bool(get_description_words(frame) & {"b", "synthetic", "calc"})
    return 0, -sum((is_named_with_adc(frame), names_weighting, stack.is_original))


def _is_high_b(stack: FrameStack) -> bool:
    if stack.kind != "weighted" or stack.parts:
        return False
    return select_high_b_value(stack) is not None or (not stack.shells and stack.volume_count == 1)


def _rank_high_b(stack: FrameStack) -> RankKey:
    b_value = select_high_b_value(stack)
    return b_value is not None, *rank_diffusion(stack), -abs((b_value or 0) - _PREFERRED_HIGH_B)


def _is_multi_b(stack: FrameStack) -> bool:
    return stack.kind == "weighted" and bool(stack.shells) and bool(np.ptp(stack.shells) >= 200)


def _rank_multi_b(stack: FrameStack) -> RankKey:
    return *rank_diffusion(stack), sum(b <= _MAX_FITTED_B for b in stack.shells)


def _is_dti(stack: FrameStack) -> bool:
    return stack.kind == "weighted" and stack.may_be_dti


SELECTION_RULES = {
    "t2": SelectionRule("axial T2", _is_t2, _rank_t2),
    "adc": SelectionRule("ADC", _is_adc, _rank_adc),
    "high_b": SelectionRule("high-b", _is_high_b, _rank_high_b),
    "dwi": SelectionRule("multi-b DWI", _is_multi_b, _rank_multi_b),
    "dti": SelectionRule("DTI", _is_dti, rank_diffusion),
}


def list_candidates(stacks: Sequence[FrameStack], input_name: str) -> list[FrameStack]:
    """Return the axial `stacks` that can serve as the input `input_name`."""
    accepts = SELECTION_RULES[input_name].accepts
    return [stack for stack in stacks if accepts(stack) and is_axial(stack.first_frame)]


def list_best(candidates: Sequence[FrameStack], input_name: str) -> list[FrameStack]:
    """Return the `candidates` that share the highest rank for `input_name`, latest first."""
    rank_key = SELECTION_RULES[input_name].rank_key
    best_key = max(map(rank_key, candidates), default=None)
    best = [stack for stack in candidates if rank_key(stack) == best_key]
    return sorted(best, key=lambda stack: stack.acquisition_order)[::-1]


def select_named_stack(stacks: Sequence[FrameStack], input_name: str, source: str) -> FrameStack:
    """Select the stack of a series that the user named as `input_name`, whatever its labels.

    Raises InputError, naming `source`, if `stacks` are of several series and that is ambiguous.
    """
    rule = SELECTION_RULES[input_name]
    if not stacks:
        raise InputError(f"{source} does not record the position of its images in the patient.")
    candidates = list(filter(rule.accepts, stacks))
    if len({stack.series_uid for stack in stacks}) > 1:
        candidates = list_candidates(stacks, input_name)
        parts = [part for stack in candidates for part in stack.parts]
        candidates = [stack for stack in candidates if stack not in parts]
        if len({stack.series_uid for stack in candidates}) != 1:
            raise InputError(
                f"{source} contains several series ({format_stack_names(stacks)}): name the "
                f"{rule.label} as STUDY:SERIES_NUMBER, or give one of its files."
            )
    largest = max(stacks, key=lambda stack: len(stack.frames))
    # A localiser of a few frames may be the only stack of the series that the rule accepts.
    candidates = [stack for stack in candidates if len(stack.frames) > 3 or stack is largest]
    return max(candidates, key=lambda stack: len(stack.frames), default=largest)


def format_stack_names(stacks: Sequence[FrameStack]) -> str:
    """Return the distinct series names of `stacks`, separated by commas."""
    return ", ".join(dict.fromkeys(stack.name for stack in stacks if not stack.parts))


def find_common_frame_of_reference(
    t2_stacks: Sequence[FrameStack], candidates: Mapping[str, Sequence[FrameStack]]
) -> str | None:
    """Find the frame of reference of the best T2 that the diffusion `candidates` share.

    A scanner starts a new frame of reference when the patient is repositioned. Returns None if no
    T2 shares one with the diffusion.
    """
    has_pair = candidates["adc"] and candidates["high_b"]
    required = [candidates[name] for name in (("adc", "high_b") if has_pair else ("dwi", "adc"))]
    ranked = sorted(t2_stacks, key=lambda stack: (_rank_t2(stack), stack.acquisition_order))
    for uid in (stack.frame_of_reference for stack in reversed(ranked)):
        if all(uid in {s.frame_of_reference for s in stacks} for stacks in required if stacks):
            return uid
    return None


def has_distinct_frames_of_reference(stacks: Sequence[FrameStack]) -> bool:
    """Return whether there are several, other than one per series as some anonymisers write."""
    by_series = {stack.series_uid: stack.frame_of_reference for stack in stacks if not stack.parts}
    distinct = set(by_series.values())
    return "" not in distinct and len(distinct) > 1 and not len(distinct) == len(by_series) > 2
