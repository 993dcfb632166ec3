"""Aligning real glands: the same man's two studies, and one study under a known transform."""

import csv
from collections import defaultdict

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from prostate_cad.io.volumes import read_volume
from prostate_cad.reading.follow_up.alignment import align_glands, transform_points
from prostate_cad.volume import Volume, compute_dice
from support.visits import compute_centroid


def read_masks(path):
    zones = read_volume(path).reorient_to_lps().crop_to_foreground(margin_mm=5)
    return Volume(zones.array > 0, zones.grid), Volume(zones.array == 1, zones.grid)


def compute_overlap(fixed, moving, transform):
    return compute_dice(
        fixed.array,
        Volume(moving.array, moving.grid.apply_transform(transform)).resample_array(fixed.grid),
    )


def test_real_pairs_align_better_than_by_centroid(data):
    studies = defaultdict(list)
    with (data / "anatomy/studies.csv").open(encoding="utf-8") as table:
        for row in csv.DictReader(table):
            studies[row["patient"]].append(data / "anatomy" / row["zones"])
    pairs = [paths[:2] for paths in studies.values() if len(paths) > 1]
    assert len(pairs) == 20
    gains = []  # in the Dice of the PZ
    for before, after in (map(read_masks, pair) for pair in pairs):
        found, centred = align_glands(*after, *before), np.eye(4)
        centred[:3, 3] = compute_centroid(before[0]) - compute_centroid(after[0])
        assert found.gland_dice > 0.8
        ours, plain = (compute_overlap(before[1], after[1], way) for way in (found.affine, centred))
        gains.append(ours - plain)
    assert min(gains) > -0.02 and np.mean(gains) > 0.08


@pytest.mark.parametrize("seed", range(4))
def test_recovers_known_rotation_and_strain(seed, data):
    random = np.random.default_rng(seed)
    gland, pz = read_masks(sorted(data.glob("anatomy/*_zones.nii.gz"))[100 * seed])
    known = np.diag([*random.uniform(0.9, 1.15, 3), 1])
    turn = Rotation.from_rotvec(random.uniform(-15, 15, 3), degrees=True)
    known[:3, :3] = turn.as_matrix() @ known[:3, :3]
    known[:3, 3] = random.uniform(-80, 80, 3)
    # On a grid that is only shifted, so that the headers give nothing of the turn away.
    shift = np.eye(4)
    shift[:3, 3] = transform_points(compute_centroid(gland), known) - compute_centroid(gland)
    margins = zip(gland.grid.shape, (3, 20, 20), strict=True)
    grid = gland.grid.crop(tuple(slice(-more, n + more) for n, more in margins)).apply_transform(
        shift
    )
    later = [
        Volume(mask.array, mask.grid.apply_transform(known)).resample_to(grid)
        for mask in (gland, pz)
    ]
    points = gland.grid.to_lps(np.argwhere(gland.array))
    back = transform_points(transform_points(points, known), align_glands(*later, gland, pz).affine)
    assert np.linalg.norm(back - points, axis=1).mean() < 1.5
