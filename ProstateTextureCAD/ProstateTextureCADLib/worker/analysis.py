"""Jobs that run the engine on a study, and the cache of their results."""

from __future__ import annotations

import secrets
from dataclasses import replace
from typing import Any

import numpy as np

from prostate_cad import api
from prostate_cad.common.errors import InputError
from prostate_cad.export.result_files import build_findings
from prostate_cad.lesions.seeded import segment_from_seed
from prostate_cad.pipeline.result import Result
from prostate_cad.report.messages import describe_risk, describe_score
from prostate_cad.study import Study
from prostate_cad.volume import Volume

from ..exchange import Array, Patch
from ..messages import (
    AnalysedStudy,
    AutomaticMasks,
    DetectionMessage,
    FeatureMapMessage,
    Json,
    SceneStudy,
)
from .catalog import get_automatic_pz_kind
from .conversion import to_patch, to_study
from .loading import read_study, to_loaded_study
from .protocol import report_progress

_MAX_CACHED_RESULTS = 3  # the open study, the next and the previous

_results: dict[str, Result] = {}  # by token, least recently used first
_feature_maps: dict[str, dict[str, Volume]] = {}  # the last set, so that browsing it is instant


def warm_up() -> None:
    """Compile the kernels."""
    api.warm_up(report_progress)


def analyse_files(inputs: Json, **choice: Any) -> AnalysedStudy:
    """Read a study from the keywords of `load_study`, and detect on it."""
    study = read_study(inputs)
    loaded = to_loaded_study(study, inputs)
    try:
        return AnalysedStudy(loaded, _run_detection(replace(study, reading=None), {}, **choice))
    except InputError as error:
        return AnalysedStudy(loaded, None, str(error))


def detect(
    study: SceneStudy, method: str | None, model: str | None, operating_point: str
) -> DetectionMessage:
    """Detect on a case of the scene.

    Parameters
    ----------
    study : SceneStudy
    method, model, operating_point
        As for `prostate_cad.detect`.
    """
    validated = to_study(study, get_automatic_pz_kind(method, model))
    return _run_detection(validated, study.automatic, method, model, operating_point)


def is_result_cached(token: str | None) -> bool:
    """Return whether a result is cached, and if so mark it as the most recently used."""
    if token in _results:
        _results[token] = _results.pop(token)
    return token in _results


def get_result(token: str) -> Result:
    """Return the cached result with this token."""
    return _results[token]


def segment_anatomy(study: SceneStudy) -> AutomaticMasks:
    """Segment the gland and the PZ where `study` lacks them."""
    provided = to_study(study)
    return _get_automatic_masks(provided, api.segment(provided), study.automatic, "learned")


def segment_lesion(token: str, seed_lps_mm: Array) -> Patch:
    """Segment a lesion of a cached result's study from one point."""
    result = _results[token]
    mask = segment_from_seed(result.study.image, result.adc, result.study.gland, seed_lps_mm)
    return to_patch(mask, result.study.output_grid)


def compute_feature_map(study: SceneStudy, feature_set: str, name: str | None) -> FeatureMapMessage:
    """Return the map `name` of a feature set, by default its first."""
    validated = to_study(study)
    key = f"{feature_set} {sorted(validated.hashes.items())} {study.numbers}"
    if key not in _feature_maps:
        _feature_maps.clear()
        _feature_maps[key] = api.feature_maps(validated, feature_set)
    maps, grid = _feature_maps[key], validated.output_grid
    name = name or next(iter(maps))
    volume = maps.get(name) or api.feature_maps(validated, feature_set, names=[name])[name]
    values = volume.array[np.isfinite(volume.array)]
    display_range = np.percentile(values, (1, 99)).tolist() if values.size else [0, 1]
    finite = replace(volume, array=np.nan_to_num(volume.array).astype(np.float32))
    region = to_patch(Volume(np.isfinite(volume.array), volume.grid), grid)
    resampled = finite.resample_array(grid.crop(region.box), nearest=True)
    patch = Patch(np.where(region.array, resampled, np.float32("nan")), region.corner)
    return FeatureMapMessage(name, list(maps), patch, display_range)


def _run_detection(
    study: Study,
    automatic: dict[str, str],
    method: str | None,
    model: str | None,
    operating_point: str,
) -> DetectionMessage:
    method = None if model else method
    result = api.detect(study, method, model, None, operating_point, report_progress)
    grid, token = study.output_grid, secrets.token_hex(8)
    maps, finding_masks = {}, []
    if prediction := result.maps:
        names = ("probability", "region")
        volumes = {name: Volume(getattr(prediction, name), prediction.grid) for name in names}
        for role in ("adc", "high_b"):  # for display, if the user provided only a series
            if getattr(study, role) is None and (computed := getattr(result, role)):
                volumes[f"computed_{role}"] = computed
        maps = {name: to_patch(volume, grid) for name, volume in volumes.items()}
        for label in range(1, len(result.lesions) + 1):
            mask = Volume(prediction.labels == label, prediction.grid)
            finding_masks.append(to_patch(mask, grid))
    _results[token] = result
    while len(_results) > _MAX_CACHED_RESULTS:
        del _results[next(iter(_results))]
    masks = _get_automatic_masks(study, result.study, automatic, result.model.method.automatic_pz)
    findings, meaning = build_findings(result), describe_score(result)
    return DetectionMessage(
        token,
        findings,
        maps,
        finding_masks,
        masks,
        meaning,
        describe_risk(result),
        result.diffusion_to_t2,
    )


def _get_automatic_masks(
    provided: Study, study: Study, automatic: dict[str, str], pz_kind: str
) -> AutomaticMasks:
    """Return the automatic masks of `study` that the scene lacks; `automatic` are those it has."""
    reused_roles = {"gland", "pz"} if automatic.get("pz") == pz_kind else {"gland"}
    masks = {
        role: to_patch(getattr(study, role).crop_to_foreground(), study.output_grid)
        for role in sorted(set(study.automatic) - (reused_roles & automatic.keys()))
    }
    notes = [note for note in study.notes if note not in provided.notes]
    flags = [flag.to_json() for flag in study.flags if flag not in provided.flags]
    return AutomaticMasks(masks, pz_kind, notes, flags, study.is_gland_truncated)
