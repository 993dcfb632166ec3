"""The `bundle` command: runs the recipes in dependency order, and tabulates the models' cards."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from ..execution.executors import ProgressCallback
from ..learning.storage import MODEL_OVERLAY_VARIABLE, read_card
from ..methods.registry import METHODS, MODEL_DIRECTORY, get_method, list_bundled_models
from ..report.html import format_with_interval
from . import fusion, papers
from .recipes import BundleContext, Recipe


def list_recipes() -> list[Recipe]:
    """Return every recipe, in build order: each trains against the files of the earlier ones."""
    return [Recipe("anatomy", _build_anatomy), *fusion.RECIPES, *papers.RECIPES]


def list_selectors(recipe: Recipe) -> set[str]:
    """Return the values of `--only` that select a recipe."""
    if recipe.name in METHODS:
        variants = list_bundled_models(get_method(recipe.name))
        return {recipe.name, *(f"{recipe.name}.{variant}" for variant in variants)}
    return {recipe.name, recipe.name.partition(".")[0]}


def build_bundled_models(
    data_directory: str | Path,
    output_directory: str | Path | None = None,
    only: Collection[str] = (),
    *,
    jobs: int | None = None,
    progress: ProgressCallback | None = None,
) -> list[Path]:
    """Rebuild the bundled models.

    Parameters
    ----------
    data_directory : str or Path
    output_directory : str or Path, optional
        By default the package's own files are replaced. Models in this directory take precedence
        over the installed ones while later models are trained.
    only : collection of str
        Methods, models such as `tfm.adc`, or other recipes such as `anatomy`; by default all.
    jobs, progress
        As for `train`.

    Returns
    -------
    list of Path
        The files written.

    Raises
    ------
    InputError
        If `only` names no recipe, or the data is missing.
    """
    recipes = list_recipes()
    selectors = [list_selectors(recipe) for recipe in recipes]
    known_names = set().union(*selectors)
    requested = {name.replace(":", ".") for name in only} or known_names
    if unknown := requested - known_names:
        choices = ", ".join(sorted(known_names))
        raise InputError(f"{min(unknown)} is not bundled: choose from {choices}.")
    if not Path(data_directory).is_dir():
        raise InputError(f"The data directory {data_directory} does not exist.")
    overlay = None if output_directory is None else Path(output_directory).absolute()
    paths: list[Path] = []
    with _overlay_models(overlay):
        for recipe, names in zip(recipes, selectors, strict=True):
            if requested & names:
                report = progress and _prefix_progress(progress, recipe.name)
                context = BundleContext(Path(data_directory).absolute(), overlay, jobs, report)
                paths += recipe.build(context)
    return paths


def format_results_table(directory: str | Path | None = None) -> str:
    """Return a Markdown table of the models' validation metrics, each beside its baseline.

    Parameters
    ----------
    directory : str or Path, optional
        The models' directory; by default the package's.
    """
    lines = [
        "| Model | Region | Patients (cancer) | Voxel AUC | Baseline | Lesion AP "
        "| Baseline | Patient AUC | Baseline | Paper's AUC |",
        "|---" * 10 + "|",
    ]
    for method_type in map(get_method, METHODS):
        for variant in method_type.variants:
            if (
                path := Path(directory or MODEL_DIRECTORY) / f"{method_type.name}.{variant}.npz"
            ).is_file():
                cells = _format_cells(read_card(path), method_type.source.aucs.get(variant))
                lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _build_anatomy(context: BundleContext) -> list[Path]:
    from ..anatomy import bundled
    from .anatomy import build_anatomy_models  # imported here, because it needs the training extra

    directory = context.get_output_directory(bundled.MODEL_DIRECTORY)
    return build_anatomy_models(context.data_directory, directory)


@contextmanager
def _overlay_models(directory: Path | None) -> Iterator[None]:
    """Make `locate_bundled_file` prefer `directory`, here and in worker processes."""
    if directory is None:
        yield
        return
    directory.mkdir(parents=True, exist_ok=True)
    os.environ[MODEL_OVERLAY_VARIABLE] = str(directory)
    try:
        yield
    finally:
        del os.environ[MODEL_OVERLAY_VARIABLE]


def _format_cells(card: Mapping[str, Any], paper_auc: float | None) -> list[str]:
    metrics = card["validation"]
    cells = [
        f"`{card['name']}`{' (at chance)' * card['at_chance']}",
        "patient" if card["gives"] == "patient" else card["region"].replace("pz", "PZ"),
        f"{metrics['patients']} ({metrics['with_cancer']})",
    ]
    baseline = metrics["baseline"] or {}
    for name, decimals in (("voxel_auc", 3), ("lesion_ap", 2), ("patient_auc", 2)):
        is_comparable = metrics[name] is not None and baseline.get("cases") == metrics["cases"]
        cells += [
            format_with_interval(metrics, name, decimals),
            format_with_interval({name: baseline[name] if is_comparable else None}, name, decimals),
        ]
    return [*cells, f"{paper_auc:.2f}" if paper_auc else "–"]


def _prefix_progress(progress: ProgressCallback, name: str) -> ProgressCallback:
    return lambda message, fraction: progress(f"{name}. {message}", fraction)
