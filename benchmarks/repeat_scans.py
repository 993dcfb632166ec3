"""How well follow-up works: `python -m benchmarks.repeat_scans [real | growth | reader | model]`.

real: the patients with two studies in anatomy/. growth: real lesions grown by a known factor.
reader, model: the change that scanning again alone produces, with the true masks or the model's.
"""

from __future__ import annotations

import csv
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

import numpy as np

from prostate_cad import detect, load_study
from prostate_cad.io.tables import read_cases
from prostate_cad.io.volumes import read_volume
from prostate_cad.reading.follow_up.alignment import align_glands
from prostate_cad.reading.follow_up.comparison import align_visits, compare_visits
from prostate_cad.reading.follow_up.review import FollowUpReview
from prostate_cad.reading.follow_up.visit import MEASURES, Visit
from prostate_cad.study import Study
from prostate_cad.volume import Volume, compute_dice

from .harness import get_data_directory

sys.path.insert(0, str(Path(__file__).parents[1] / "ProstateTextureCAD/Testing"))
from support.visits import Pose, define_growth, simulate_rescan

SCAN_COUNT = 4  # of each patient, which makes six pairs


def measure_real_pairs() -> None:
    directory, studies = get_data_directory() / "anatomy", defaultdict(list)
    with (directory / "studies.csv").open(encoding="utf-8") as table:
        for row in csv.DictReader(table):
            studies[row["patient"]].append(directory / row["zones"])
    zones = [
        [read_volume(p).reorient_to_lps() for p in pair[:2]]
        for pair in studies.values()
        if pair[1:]
    ]
    patients = [
        [(Volume(z.array > 0, z.grid), Volume(z.array == 1, z.grid)) for z in v] for v in zones
    ]
    overlaps = []
    for before, after in patients:
        values = align_glands(*after, *before)
        aligned = (Volume(mask.array, mask.grid.apply_transform(values.affine)) for mask in after)
        affine_dice = [
            compute_dice(a.resample_array(b.grid), b.array)
            for a, b in zip(aligned, before, strict=True)
        ]
        overlaps.append([values.gland_dice, *affine_dice])
    print(f"{len(patients)} patients; Dice of the gland (rigid), the gland and the PZ (affine)")
    print("median", np.median(overlaps, axis=0).round(2), "min", np.min(overlaps, 0).round(2))
    others = [
        align_glands(*patients[n][1], *patients[n - k][0]).gland_dice
        for n in range(20)
        for k in (1, 2, 3)
    ]
    print(f"Two different men: {np.mean(np.array(others) < 0.8):.0%} of {len(others)} under 0.8")


def measure_growth() -> None:
    errors, statuses = defaultdict(list), Counter[str]()
    for number, study in enumerate(_load_studies()):
        first = _simulate_visit(study, Pose.sample(study.gland, number), number, "reader")
        for seed, factor in enumerate((0.5, 1.5, 2.5), 100 * number + 50):
            grown = define_growth(study.lesion, factor)
            pose = Pose.sample(study.gland, seed, (10, 5, 5), 3, grown)
            for lesion in _pair_lesions(first, _simulate_visit(study, pose, seed, "reader")):
                statuses[lesion["status"][1]] += 1
                if (change := lesion["change"]["volume_ml"]["from_first"][1]) is not None:
                    errors[factor].append(abs((1 + change) / factor - 1))
    print(dict(statuses))
    for factor, values in errors.items():
        print(f"Volume × {factor}: median error {np.median(values):.0%}, worst {max(values):.0%}")


def measure_repeatability(source: str) -> None:
    ratios, statuses = defaultdict(list), Counter[str]()
    for number, study in enumerate(_load_studies()):
        seeds = range(100 * number, 100 * number + SCAN_COUNT)
        visits = [
            _simulate_visit(study, Pose.sample(study.gland, seed), seed, source) for seed in seeds
        ]
        for lesion in (each for pair in combinations(visits, 2) for each in _pair_lesions(*pair)):
            statuses[lesion["status"][1]] += 1
            for name in MEASURES:
                if (change := lesion["change"][name]["from_first"][1]) is not None:
                    ratios[name].append(max(1 + change, 1 / (1 + change)))
    print(source, dict(statuses))
    for name, values in ratios.items():
        print(
            name, "median ratio {:.2f}, 95% within {:.2f}".format(*np.percentile(values, (50, 95)))
        )


def _load_studies() -> Iterator[Study]:
    for case in read_cases(get_data_directory() / "mri" / "cases.csv"):
        if case.cancer:
            yield load_study(**{**case.inputs, "dwi": None})


def _simulate_visit(study: Study, pose: Pose, seed: int, source: str) -> Visit:
    inputs = simulate_rescan(study, pose, seed)
    if source == "reader":
        return Visit.from_drawn_lesions(str(seed), load_study(**inputs))
    images = inputs | dict.fromkeys(("gland", "pz", "lesion"))
    return Visit.from_result(str(seed), detect(load_study(**images)))


def _pair_lesions(*visits: Visit) -> list[dict]:
    entries = [{"days": 0, **aligned} for aligned in align_visits(visits)]
    return compare_visits("", visits, entries, FollowUpReview())["lesions"]


if __name__ == "__main__":
    for part in sys.argv[1:] or ("real", "growth", "reader", "model"):
        {"real": measure_real_pairs, "growth": measure_growth}.get(
            part, lambda part=part: measure_repeatability(part)
        )()
