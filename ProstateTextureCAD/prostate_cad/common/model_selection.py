"""The rule that selects a method's variant for the available inputs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple


class VariantSelection(NamedTuple):
    """A variant, and those of its requirements that the study does not satisfy."""

    variant: str
    missing: tuple[str, ...]


def split_model_name(model_name: str) -> tuple[str, str]:
    """Split `METHOD`, `METHOD:VARIANT` or `METHOD.VARIANT` into the method and the variant.

    Examples
    --------
    >>> split_model_name("tfm:adc"), split_model_name("tfm.adc"), split_model_name("tfm")
    (('tfm', 'adc'), ('tfm', 'adc'), ('tfm', ''))
    """
    method, _, variant = model_name.replace(":", ".").partition(".")
    return method, variant


def select_variant(
    variants: Mapping[str, Sequence[str]],
    satisfied: Collection[str] | None = None,
    requested: str = "",
) -> VariantSelection | None:
    """Select the last variant whose requirements are all satisfied.

    Parameters
    ----------
    variants : mapping
        Each variant's requirements, in ascending order of preference.
    satisfied : collection of str, optional
        The requirements that the study satisfies. By default, all of them.
    requested : str, optional
        Consider only this variant.

    Returns
    -------
    VariantSelection or None
        If no variant can run, the first one with what it lacks. None if there is no candidate.
    """
    candidates = [
        VariantSelection(
            variant,
            () if satisfied is None else tuple(r for r in requirements if r not in satisfied),
        )
        for variant, requirements in variants.items()
        if requested in ("", variant)
    ]
    runnable = [candidate for candidate in candidates if not candidate.missing]
    return runnable[-1] if runnable else next(iter(candidates), None)
