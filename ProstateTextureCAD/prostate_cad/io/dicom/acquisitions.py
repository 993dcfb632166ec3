"""Group a study's diffusion series by acquisition, and rank the acquisitions."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .classification import get_b_value, get_description, get_fitted_b_range
from .ranking import RankKey, list_best, rank_diffusion, select_high_b_value
from .stack import FrameStack

MAX_ADC_B_VALUE = 1050  # PI-RADS v2.1 fits the ADC from b ≤ 1000; scanners round b-values

_MIN_DEDICATED_HIGH_B = 1000
_SAME_START_S = 45  # a derived map is dated from one of its source's first volumes
_MAX_DERIVATION_DELAY_S = 120
_NAMED_HIGH_B = re.compile(r"(?<![a-z])(high|hi)(b|(?![a-z]))(?![ _-]*(res|snr))|adchigh")
_NAMED_LOW_B = re.compile(r"(?<![a-z])low(b|(?![a-z]))(?![ _-]*res)|adclow")
_NAMED_B_VALUES = re.compile(r"(?<![a-z])b[ =_-]{0,3}((?:\d{1,4}[ _,/-]*b?)+)")


@dataclass(frozen=True, eq=False)
class AcquisitionStacks:
    """The stacks of one diffusion acquisition."""

    stacks: Mapping[str, FrameStack]  # by input name: adc, high_b and dwi
    is_high_b_adc: bool  # its ADC is fitted from b-values above `MAX_ADC_B_VALUE`

    @property
    def main_stack(self) -> FrameStack:
        """The ADC, or else the multi-b series, or else the high-b image."""
        return self.stacks.get("adc") or self.stacks.get("dwi") or self.stacks["high_b"]

    @property
    def rank_key(self) -> RankKey:
        """Acquisitions with equal keys are repeats, which only their images can rank."""
        source = self.stacks.get("dwi") or self.main_stack
        return (
            *map(min, rank_diffusion(self.main_stack), rank_diffusion(source)),
            not self.is_high_b_adc,
            "dwi" in self.stacks or len(self.stacks) > 1,
            "adc" in self.stacks,
        )


def group_acquisitions(
    candidates: Mapping[str, Sequence[FrameStack]], named_adc: FrameStack | None = None
) -> list[AcquisitionStacks]:
    """Pair each ADC with the weighted images of its own acquisition.

    Parameters
    ----------
    candidates : mapping of str to sequence of FrameStack
        The stacks that can serve as `adc`, `high_b` and `dwi`.
    named_adc : FrameStack, optional
        The stack that the user named as the ADC, whatever its labels.

    Returns
    -------
    list of AcquisitionStacks
        By descending `rank_key`, and latest first among equals. A multi-b series without an ADC is
        an acquisition of its own.
    """
    adcs = list_best(candidates["adc"], "adc")
    if adcs and adcs[0].kind != "adc":
        adcs = [named_adc or adcs[0]]  # the others may be weighted images with the same name
    adcs += [named_adc] if named_adc and named_adc not in adcs else []
    high_bs, dwis = ([s for s in candidates[name] if s not in adcs] for name in ("high_b", "dwi"))
    weighted = list(dict.fromkeys([*high_bs, *dwis]))
    owners = {stack: _find_owners(stack, adcs, weighted) for stack in weighted}
    unowned = [stack for stack in weighted if not owners[stack]]

    acquisitions = []
    for adc in adcs:
        own = [stack for stack in weighted if adc in owners[stack]]
        own_dwi = _select_best([s for s in own if s in dwis], "dwi")
        stacks = {
            "adc": adc,
            "high_b": _select_high_b(
                adc, *([s for s in g if s in high_bs] for g in (own, unowned))
            ),
            "dwi": own_dwi or _select_best([s for s in unowned if s in dwis], "dwi"),
        }
        present = {name: stack for name, stack in stacks.items() if stack}
        acquisitions.append(AcquisitionStacks(present, _is_high_b_adc(adc, own_dwi)))

    used = [stack for acquisition in acquisitions for stack in acquisition.stacks.values()]
    used += [part for stack in dwis for part in stack.parts]
    for dwi in (stack for stack in unowned if stack in dwis and stack not in used):
        low_b_count = sum(b <= MAX_ADC_B_VALUE for b in dwi.shells)
        acquisitions.append(AcquisitionStacks({"dwi": dwi}, low_b_count < 2))
    if not acquisitions and (high_b := _select_best(high_bs, "high_b")):
        acquisitions.append(AcquisitionStacks({"high_b": high_b}, False))
    return sorted(acquisitions, key=lambda a: (a.rank_key, a.main_stack.acquisition_order))[::-1]


def _select_best(stacks: Sequence[FrameStack], input_name: str) -> FrameStack | None:
    return next(iter(list_best(stacks, input_name)), None)


def _select_high_b(
    adc: FrameStack, own: Sequence[FrameStack], unowned: Sequence[FrameStack]
) -> FrameStack | None:
    """Select the acquisition's own high-b image, and never that of another ADC.

    Many protocols acquire b ≥ 1400 separately, without an ADC. That image is used if the
    acquisition has none, or only a low one and the same slices.
    """
    best = _select_best(own, "high_b")
    if best is None:
        return _select_best(unowned, "high_b")
    if (select_high_b_value(best) or _MIN_DEDICATED_HIGH_B) >= _MIN_DEDICATED_HIGH_B:
        return best
    higher = [
        stack
        for stack in unowned
        if stack.has_same_geometry(adc)
        and (select_high_b_value(stack) or 0) >= _MIN_DEDICATED_HIGH_B
    ]
    return _select_best([best, *higher], "high_b")


def _find_owners(
    stack: FrameStack, adcs: Sequence[FrameStack], weighted: Sequence[FrameStack]
) -> list[FrameStack]:
    """Find the ADCs that were computed from the acquisition of a weighted `stack`."""
    aligned = [adc for adc in adcs if adc.has_same_geometry(stack)]
    if not aligned:
        return []

    def compute_min_delay_s(adc: FrameStack) -> float:
        return min(_compute_delay_s(adc, s) for s in weighted if adc.has_same_geometry(s))

    # Some workstations date an ADC by its computation, which says nothing of its source.
    is_timed = all(compute_min_delay_s(adc) <= _MAX_DERIVATION_DELAY_S for adc in aligned)
    nearest = min(aligned, key=lambda adc: _compute_distance(adc, stack, is_timed))
    has_other_source = is_timed and not compute_min_delay_s(nearest)
    if has_other_source and _compute_delay_s(nearest, stack) > _MAX_DERIVATION_DELAY_S:
        return []
    return [adc for adc in aligned if adc is nearest or _is_sibling(adc, nearest, weighted)]


def _compute_delay_s(first: FrameStack, second: FrameStack) -> float:
    """Return the time between two starts; 0 if it is negligible or unknown."""
    if first.start_time_s is None or second.start_time_s is None:
        return 0
    delay_s = abs(first.start_time_s - second.start_time_s)
    return delay_s if delay_s > _SAME_START_S else 0


def _compute_distance(adc: FrameStack, stack: FrameStack, is_timed: bool) -> RankKey:
    """Compare by series, start time if `is_timed`, protocol, and then series number."""
    protocols = {s.first_frame.get_text("ProtocolName") for s in (adc, stack)}
    adc_number, number = adc.series_number or 0, stack.series_number or 0
    # GE and Philips number a derived series as 100 × its source's number, plus an index.
    adc_root, root = (n // 100 or n for n in (adc_number, number))
    # Scanners store an ADC after its multi-b source, and before its calculated high-b image.
    is_in_usual_order = (adc_number > number) == (stack.volume_count > 1)
    return (
        adc.series_uid != stack.series_uid,
        _compute_delay_s(adc, stack) * is_timed,
        len(protocols),
        abs(adc_root - root),
        abs(adc_number - number),
        not is_in_usual_order,
    )


def _is_sibling(first: FrameStack, second: FrameStack, weighted: Sequence[FrameStack]) -> bool:
    """Return whether two ADCs are of one acquisition, such as fits of different b-values."""
    low, high = sorted(stack.series_number or 0 for stack in (first, second))
    is_separated = any(low <= (stack.series_number or 0) <= high for stack in weighted)
    return not is_separated and not _compute_delay_s(first, second)


def _is_high_b_adc(adc: FrameStack, dwi: FrameStack | None) -> bool:
    """Use the first evidence that there is: its name, its attributes, or its source's b-values."""
    frame, description = adc.first_frame, get_description(adc.first_frame)
    if _NAMED_LOW_B.search(description):
        return False
    if _NAMED_HIGH_B.search(description):
        return True
    stated = [b for b in (*get_fitted_b_range(frame), get_b_value(frame)) if b]
    named = re.findall(r"\d+", " ".join(_NAMED_B_VALUES.findall(description)))
    b_values = stated or list(map(float, named)) or (dwi.shells if dwi else [])
    return max(b_values, default=0) > MAX_ADC_B_VALUE
