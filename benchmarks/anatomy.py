"""Automatic segmentation and sectors. No library does these, so the peer is reading the T2."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import SimpleITK as sitk

from prostate_cad import load_study
from prostate_cad.anatomy.sectors import find_lesion_sectors
from prostate_cad.anatomy.segmentation import segment_missing_anatomy
from prostate_cad.bundling.anatomy.simulation import simulate_clicks

from .harness import BenchmarkResult, get_benchmark_cases, measure_best_time


def measure() -> Iterator[BenchmarkResult]:
    for size, inputs in get_benchmark_cases().items():
        study = load_study(**{role: inputs[role] for role in ("t2", "gland", "pz")})
        points = simulate_clicks(study.gland, np.random.default_rng(0))
        unsegmented = replace(study, gland=None, pz=None)
        jobs = {
            "Gland and PZ from the T2": partial(segment_missing_anatomy, unsegmented),
            "Gland from six points": partial(
                segment_missing_anatomy, replace(unsegmented, points_lps_mm=points), None
            ),
            "PZ from the gland and the T2": partial(
                segment_missing_anatomy, replace(study, pz=None)
            ),
            "Parabolic PZ": partial(segment_missing_anatomy, replace(study, pz=None), "parabola"),
            "Sectors of a lesion as large as the PZ": partial(
                find_lesion_sectors, study.pz, study.gland, study.pz
            ),
        }
        read_seconds = measure_best_time(partial(sitk.ReadImage, str(inputs["t2"])))
        for name, job in jobs.items():
            yield BenchmarkResult(
                f"{name}, {size}", measure_best_time(job), "reading the T2", read_seconds
            )
