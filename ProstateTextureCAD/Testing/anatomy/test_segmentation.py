import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prostate_cad.anatomy.segmentation import is_gland_truncated, segment_missing_anatomy
from prostate_cad.common.errors import InputError
from prostate_cad.diagnostics import FlagCode
from prostate_cad.study import Study
from prostate_cad.volume import Grid, Volume, compute_bounding_box, compute_dice
from support.studies import create_clean_study

# The ends of the phantom's ellipsoid: apex, base, front, back, right, left.
POINTS = np.array(
    [(0, 0, -18), (0, 0, 18), (0, -19, 0), (0, 19, 0), (-24, 0, 0), (24, 0, 0)], float
)


def create_points_study(points):
    study = replace(create_clean_study(), gland=None, pz=None, points_lps_mm=points)
    return study.update_source("points", display_name="clicks.mrk.json")


def test_provided_masks_pz_only_and_ultrasound_are_unchanged():
    ultrasound = Study(create_clean_study().output_grid, ultrasound=create_clean_study().t2)
    for study in (create_clean_study(), replace(create_clean_study(), gland=None), ultrasound):
        assert segment_missing_anatomy(study) is study


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("end", [0, 1])
@pytest.mark.parametrize("is_padded", [False, True])
def test_truncated_provided_gland_is_flagged_once(axis, end, is_padded):
    whole = create_clean_study()
    gland_range, box = (
        compute_bounding_box(whole.gland.array)[axis],
        [slice(0, n) for n in whole.t2.grid.shape],
    )
    fifth = (gland_range.stop - gland_range.start) // 5
    box[axis] = (
        slice(0, gland_range.stop - fifth)
        if end
        else slice(gland_range.start + fifth, box[axis].stop)
    )
    cropped = {name: getattr(whole, name).crop(tuple(box)) for name in ("t2", "gland", "pz")}
    study = replace(
        whole, **({"t2": cropped["t2"].resample_to(whole.t2.grid)} if is_padded else cropped)
    )
    assert segment_missing_anatomy(study).is_gland_truncated and not is_gland_truncated(whole)
    flags = segment_missing_anatomy(segment_missing_anatomy(study)).flags
    assert [flag.code for flag in flags] == [FlagCode.GLAND_TRUNCATED]


def test_provided_gland_overrides_points():
    study = replace(create_clean_study(), points_lps_mm=POINTS[:2])
    assert segment_missing_anatomy(study) is study


def test_gland_is_extended_to_contain_the_pz():
    pz = Volume(np.roll(create_clean_study().pz.array, 4, axis=1), create_clean_study().pz.grid)
    study = segment_missing_anatomy(replace(create_clean_study(), pz=pz))
    assert study.pz is pz
    assert np.array_equal(study.gland.array, create_clean_study().gland.array | pz.array)
    assert "outside the gland" in study.notes[-1]
    assert study.automatic == ()
    assert segment_missing_anatomy(study) is study


@pytest.mark.parametrize("kind", ["learned", "parabola"])
def test_pz_is_posterior_and_inside_the_gland(kind):
    study = segment_missing_anatomy(replace(create_clean_study(), pz=None), kind)
    assert study.automatic == ("pz",)
    assert not (study.pz.array > study.gland.array).any()
    assert compute_dice(study.pz.array, create_clean_study().pz.array) > 0.6
    left, posterior, _ = study.pz.grid.to_lps(np.argwhere(study.pz.array)).mean(axis=0)
    assert abs(left) < 1
    assert posterior > 4


def test_pz_is_segmented_only_on_request():
    assert segment_missing_anatomy(replace(create_clean_study(), pz=None), None).pz is None


@pytest.mark.parametrize("kind", ["learned", "parabola"])
@settings(max_examples=15)
@given(
    shape=st.tuples(st.integers(1, 6), st.integers(1, 30), st.integers(1, 30)),
    slice_mm=st.floats(0.6, 5),
    pixel_mm=st.floats(0.2, 3),
    fill=st.floats(0, 1),
)
def test_any_gland_mask_gets_a_pz_inside_it(kind, shape, slice_mm, pixel_mm, fill):
    grid = Grid.create_axial(shape, (slice_mm, pixel_mm, pixel_mm))
    noise = np.random.default_rng(0).random(shape)
    gland = Volume(noise <= max(fill, noise.min()), grid)
    pz = segment_missing_anatomy(Study(grid, t2=Volume(noise, grid), gland=gland), kind).pz.array
    assert pz.any()
    assert not (pz > gland.array).any()


def test_six_points_segment_the_gland_in_any_order():
    study = segment_missing_anatomy(create_points_study(POINTS))
    assert study.automatic == ("gland", "pz")
    assert compute_dice(study.gland.array, create_clean_study().gland.array) > 0.85
    for seed in range(3):
        shuffled = segment_missing_anatomy(
            create_points_study(np.random.default_rng(seed).permutation(POINTS)), None
        )
        assert np.array_equal(shuffled.gland.array, study.gland.array)


def test_points_add_a_gland_to_a_provided_pz():
    study = segment_missing_anatomy(
        replace(create_points_study(POINTS), pz=create_clean_study().pz)
    )
    assert study.automatic == ("gland",)
    assert study.pz is create_clean_study().pz
    assert not (study.pz.array > study.gland.array).any()


@pytest.mark.parametrize(
    ("points", "cause"),
    [
        (POINTS[:5], "holds 5 points"),
        (POINTS[[0, 1, 2, 3, 4, 4]], "points 5 and 6 coincide"),
        (POINTS + np.array([0, 200, 0]), "point 1 lies outside the T2"),
        (np.vstack([POINTS[:5], [np.nan] * 3]), "point 6 lies outside the T2"),
        (np.vstack([[(5, 5, 0), (-5, -5, 0)], POINTS[2:]]), "span 0 mm from apex to base"),
        (np.vstack([[(0, 19, -18)], POINTS[[1, 2, 4, 5]], [(0, 0, 0)]]), "no point of its own"),
    ],
)
def test_invalid_points_name_the_file_and_the_cause(points, cause):
    with pytest.raises(InputError, match=rf"clicks\.mrk\.json.*{cause}"):
        segment_missing_anatomy(create_points_study(points))


def test_networks_load_on_demand_without_torch_or_telemetry():
    script = """
import os, sys
from dataclasses import replace
from prostate_cad.anatomy.segmentation import segment_missing_anatomy
from prostate_cad.phantom import phantom
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
study = phantom(field_mm=60, pixel_mm=1)
segment_missing_anatomy(study)
segment_missing_anatomy(replace(study, pz=None), "parabola")
assert "onnxruntime" not in sys.modules
segment_missing_anatomy(replace(study, pz=None))
assert "onnxruntime" in sys.modules and os.environ["ORT_DISABLE_TELEMETRY"] == "1"
assert not {"torch", "numba", "sklearn", "scipy.stats"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
