"""Visits side by side: the second is the first, turned and moved."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from prostate_cad.io.loading import save_study
from prostate_cad.phantom import phantom
from ProstateTextureCADLib.scene import views, visit_views
from support.application.rendering import (
    crop_to_common_size,
    find_coloured_pixels,
    find_line_pixels,
    get_layers,
    render_slice,
)
from support.application.user import reopen_scene

FLIP = np.diag([-1, -1, 1, 1])
MOVE = np.eye(4)
MOVE[:3, :3], MOVE[:3, 3] = Rotation.from_rotvec([0.15, 0, 0.2]).as_matrix(), (30, -20, 12)


@pytest.fixture
def cases(user, phantom_files, tmp_path):
    study = replace(phantom(), dwi=None)
    volumes = {r: getattr(study, r) for r in ("t2", "adc", "high_b", "gland", "pz", "lesion")}
    moved = {role: replace(v, grid=v.grid.apply_transform(MOVE)) for role, v in volumes.items()}
    later = save_study(replace(study, **moved), tmp_path, compress=False)
    first, second = (user.logic.load(**files).wait() for files in (phantom_files, later))
    visit_views.show_visits([(first, np.eye(4)), (second, FLIP @ np.linalg.inv(MOVE) @ FLIP)])
    user.wait()
    return first, second


def assert_columns_match():
    for row in ("T2", "ADC"):
        left, right = crop_to_common_size(*(render_slice(f"Visit{n}{row}")[0] for n in (1, 2)))
        assert np.corrcoef(left.ravel(), right.ravel())[0, 1] > 0.95


def test_visit_columns_are_synchronized(user, cases, tmp_path):
    assert visit_views.are_visits_shown()
    for number, case in enumerate(cases, 1):
        assert get_layers(f"Visit{number}T2") == (case.image, None)
        assert get_layers(f"Visit{number}ADC") == (case.get_reference("adc"), None)
    counts = [find_line_pixels(f"Visit{number}ADC", "gland").sum() for number in (1, 2)]
    assert counts[0] > 200 and counts[1] == pytest.approx(counts[0], rel=0.1)
    assert_columns_match()
    for _ in ("as shown", "as reopened"):
        before = render_slice("Visit1T2")[1]
        user.click_view("Visit2ADC", (200, 200), button=4)
        user.click_view("Visit2T2", (200, 200), (230, 240), button=2)
        assert (np.abs(render_slice("Visit1T2")[1] - before).mean(axis=(0, 1)) > 1).all()
        assert_columns_match()
        reopen_scene(tmp_path / "visits.mrb")
        user.enter_module()


def test_single_study_layout_is_restored(user, cases):
    user.apply()
    views.show_case(cases[1])
    assert not visit_views.are_visits_shown() and find_coloured_pixels(render_slice("Red")[0]).any()
