"""Each view keeps its own image and overlay, whatever else is done in Slicer."""

import numpy as np
import pytest
import slicer

from ProstateTextureCADLib.scene import layouts, views
from support.application.rendering import (
    capture_view,
    find_coloured_pixels,
    find_line_pixels,
    get_colour_bar,
    get_layers,
    render_slice,
)
from support.application.user import load_volume, reopen_scene

VIEWS = ("Red", "Slice4", "Green", "Yellow")


def assert_study_is_shown(user):
    case = user.case
    assert [get_layers(view) for view in VIEWS] == [
        (case.image, user.results.probability),
        (case.image, None),
        (case.get_reference("adc"), None),
        (case.get_reference("high_b"), None),
    ]
    picture, ras = render_slice("Red")
    assert find_coloured_pixels(picture).sum() > 200
    assert find_coloured_pixels(capture_view("Red"))[find_coloured_pixels(picture)].mean() > 0.9
    height, width = ras.shape[:2]
    for view in VIEWS[1:]:  # the same place, at the same zoom
        other = render_slice(view)[1]
        assert np.abs(other[: height - 1, : width - 1] - ras[:-1, :-1]).max() < 0.5


def test_opacity_slider_changes_only_overlay(analysed):
    strengths = []
    for opacity in (0, 0.3, 0.9):
        analysed.set_value("opacitySlider", opacity)
        strengths.append(np.ptp(render_slice("Red")[0].astype(int), axis=-1).sum())
    assert 0 == strengths[0] < strengths[1] < strengths[2] / 2
    assert_study_is_shown(analysed)


def test_view_controls_affect_only_their_view(analysed):
    controller = slicer.app.layoutManager().sliceWidget("Green").sliceController()
    controller.setForegroundOpacity(0.1)
    assert layouts.get_composite_node("Red").GetForegroundOpacity() == views.get_opacity()
    assert_study_is_shown(analysed)


def test_separately_loaded_images_get_overlay(user, phantom_files):
    for name, role in (("t2", "t2"), ("adc", "adc"), ("highB", "high_b")):
        user.click(f"{name}FileButton", phantom_files[role])
    user.click("importFileButton", phantom_files["gland"])
    user.click("importButton")
    user.apply()
    assert_study_is_shown(user)


@pytest.mark.parametrize("role", ["probability", "adc", "image"])
def test_removed_volume_is_not_replaced_in_views(analysed, phantom_files, role):
    removed = analysed.case.get_reference(role)
    load_volume(phantom_files["adc"], "someone else")
    before = [get_layers(view) for view in VIEWS]
    analysed.leave_module()
    slicer.mrmlScene.RemoveNode(removed)
    slicer.app.processEvents()
    for view, (under, over) in zip(VIEWS, before, strict=True):
        expected = (None, None) if under is removed else (under, None if over is removed else over)
        assert get_layers(view) == expected


def test_contours_survive_removal_of_other_study(analysed):
    first = analysed.case
    analysed.click("exampleButton")
    analysed.apply()
    first.remove()
    analysed.wait()
    assert all(find_line_pixels("Green", role).any() for role in ("finding", "gland", "pz"))


def test_editor_detaches_when_case_is_removed(analysed):
    user = analysed
    user.click("exampleButton")
    user.click("drawGlandButton")
    user.case.remove()
    assert user.ui.editor.segmentationNode() is user.ui.editor.sourceVolumeNode() is None
    assert user.ui.editor.activeEffect() is None


def test_feature_map_is_shown_and_removed(analysed, phantom_files):
    user = analysed
    load_volume(phantom_files["adc"], "someone else")
    plain = render_slice("Slice4")[0]
    user.select_entry("featureSetCombo", "fusion")
    for name in user.get_entries("featureCombo")[::5]:
        user.select_entry("featureCombo", name)
        picture = render_slice("Slice4")[0]
        is_covered = (picture != plain).any(axis=-1)
        assert (
            0.02 < is_covered.mean() < 0.4
            and find_coloured_pixels(picture)[is_covered].mean() > 0.9
        )
        bar = get_colour_bar(user.case.get_reference("feature"), "Slice4")
        labels = [
            bar.GetLabelFormat() % v for v in np.linspace(*bar.GetLookupTable().GetRange(), 6)
        ]
        assert len(set(labels)) == 6 and not any("e" in label for label in labels)
    user.select_entry("featureSetCombo", "None")
    assert np.array_equal(render_slice("Slice4")[0], plain)
    assert_study_is_shown(user)


def test_views_are_restored_after_segment_editor(analysed):
    analysed.leave_module("SegmentEditor")
    editor = slicer.util.getModuleWidget("SegmentEditor").editor
    editor.setSegmentationNode(analysed.case.get_reference("outlines"))
    editor.setSourceVolumeNode(analysed.case.image)
    analysed.enter_module()
    assert_study_is_shown(analysed)


@pytest.mark.parametrize("layout", ["Conventional", "OneUpYellowSlice"])
def test_zoom_is_independent_of_previous_layout(user, layout):
    slicer.app.layoutManager().setLayout(
        getattr(slicer.vtkMRMLLayoutNode, f"SlicerLayout{layout}View")
    )
    slicer.app.processEvents()
    user.click("exampleButton")
    user.apply()
    assert_study_is_shown(user)
    for view in VIEWS:
        assert min(layouts.get_slice_node(view).GetFieldOfView()[:2]) == pytest.approx(100, abs=1)


def test_scroll_and_zoom_are_linked(analysed):
    before = render_slice("Red")[1]
    analysed.click_view("Green", (200, 200), button=4)
    analysed.click_view("Yellow", (200, 200), (200, 260), button=3)
    after = render_slice("Red")[1]
    assert np.ptp(after[..., 0]) != pytest.approx(np.ptp(before[..., 0]), rel=0.05)
    assert abs(after[..., 2].mean() - before[..., 2].mean()) > 1
    assert_study_is_shown(analysed)


def test_window_level_applies_to_background(analysed):
    user, interaction = analysed, slicer.app.applicationLogic().GetInteractionNode()
    display = user.case.image.GetDisplayNode()
    before = display.GetWindow(), display.GetLevel()
    row, column = np.argwhere(find_coloured_pixels(render_slice("Red")[0])).mean(axis=0)
    interaction.SetCurrentInteractionMode(interaction.AdjustWindowLevel)
    user.click_view("Red", (column, row), (column + 60, row + 30))
    interaction.SwitchToViewTransformMode()
    chosen = display.GetWindow(), display.GetLevel()
    assert not np.isclose(chosen, before, rtol=0.02).any()
    assert get_colour_bar(user.results.probability).GetLookupTable().GetRange() == (0, 1)
    user.apply()
    assert (display.GetWindow(), display.GetLevel()) == chosen, "the reader's window stays"


def test_3d_view_survives_scene_reload(analysed, tmp_path):
    views.set_3d_shown(True)
    for _ in ("as shown", "as reopened"):
        analysed.wait()
        red, green, blue = np.moveaxis(capture_view(layouts.THREE_D_VIEW).astype(int), -1, 0)
        is_finding, is_gland = red > green + 30, (blue > red + 15) & (green > red + 15)
        assert 0.001 < is_finding.mean() < is_gland.mean() < 0.8
        assert all(find_line_pixels("Green", role).any() for role in ("finding", "gland", "pz"))
        assert find_coloured_pixels(render_slice("Red")[0]).any()
        reopen_scene(tmp_path / "scene.mrb")
    views.set_3d_shown(False)
    assert not slicer.app.layoutManager().threeDWidget(0).isVisible()
    assert_study_is_shown(analysed)
