"""Cancelling, crashes, closing and reopening the scene, stale results, and two patients at once."""

import json
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import slicer

from prostate_cad.io.loading import save_study
from prostate_cad.phantom import phantom
from ProstateTextureCADLib.errors import Cancelled
from ProstateTextureCADLib.scene import views
from ProstateTextureCADLib.scene.outlines import Outlines
from ProstateTextureCADLib.worker import main
from ProstateTextureCADLib.worker.protocol import MESSAGE_PREFIX
from support.application.rendering import find_coloured_pixels, get_colour_bar, render_slice
from support.application.user import add_transform, get_array, load_volume, reopen_scene

SHIFT = [[1, 0, 0, 9], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def apply_with_paused_worker(user):
    """Press Apply with the worker paused, so that the run is surely still under way."""
    worker = user.logic.runner.worker
    os.kill(worker.pid, signal.SIGSTOP)
    user.click("applyButton", wait=False)
    assert user.ui.busyBox.isVisible() and not user.ui.applyButton.enabled
    return worker


def test_cancel_and_crash_preserve_result(analysed):
    user, before = analysed, analysed.results.findings
    worker = apply_with_paused_worker(user)
    user.click("cancelButton")
    assert user.message == "Cancelled." and not is_running(worker.pid)
    assert not worker.exchange_directory.exists() and user.results.findings == before

    user.click("applyButton", wait=False)
    user.wait(until=lambda: user.logic.runner.worker.pid is not None)
    os.kill(user.logic.runner.worker.pid, signal.SIGKILL)
    user.wait()
    assert "stopped unexpectedly" in user.message and user.results.findings == before
    assert user.apply() == before
    assert not list(user.logic.runner.worker.exchange_directory.iterdir()), (
        "no voxels are left on disk"
    )


def test_closing_scene_cancels_task(analysed, scene):
    user = analysed
    worker, task = apply_with_paused_worker(user), user.logic.runner.current_task
    scene.Clear(0)
    user.wait()
    assert isinstance(task.error, Cancelled) and not is_running(worker.pid)
    assert not slicer.util.getNodesByClass("vtkMRMLVolumeNode")
    assert "No result" in user.read_text("summaryLabel") and user.get_rows() == []
    assert user.ui.applyButton.enabled


def test_worker_exits_with_parent(tmp_path):
    command = ["PythonSlicer", main.__file__, tmp_path, tmp_path, tmp_path / "exchange"]
    for pipe in ("stdin", "stdout"):
        (tmp_path / "exchange").mkdir()
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
            pid = json.loads(worker.stdout.readline().removeprefix(MESSAGE_PREFIX.encode()))["pid"]
            assert is_running(pid)  # the launcher's child
            getattr(worker, pipe).close()
            worker.wait(60)
        assert not is_running(pid) and not Path(command[-1]).exists()


def test_edit_during_detection_marks_result_stale(analysed):
    user = analysed
    user.click("drawPzButton")
    worker = apply_with_paused_worker(user)
    user.paint_box((slice(0, 12),), erase=True)
    edited = Outlines(user.case).get_union("pz").checksum
    os.kill(worker.pid, signal.SIGCONT)
    user.wait()
    assert Outlines(user.case).get_union("pz").checksum == edited
    assert user.read_text("summaryLabel").split("Press Apply")[0].strip().startswith("Out of date")
    assert (
        "OUT OF DATE" in get_colour_bar(user.results.probability).GetTitle()
        and not user.ui.reportButton.enabled
    )
    user.apply()
    assert "Out of date" not in user.read_text("summaryLabel")
    assert get_colour_bar(user.results.probability).GetTitle() == "Probability\nof ISUP 2+"


def test_changed_input_marks_result_stale_until_reverted(analysed):
    user, psa = analysed, analysed.case["psa"]
    user.case["psa"] = psa + 1
    user.wait()
    assert "Changed since: PSA." in user.read_text("summaryLabel")
    user.case["psa"] = psa
    transform = add_transform(np.eye(4), user.case.get_reference("adc"))
    user.wait()
    assert "Changed" not in user.read_text("summaryLabel")
    transform.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(np.array(SHIFT, float)))
    user.wait()
    assert "Changed since: ADC." in user.read_text("summaryLabel")


def test_saved_scene_round_trips(analysed, tmp_path):
    user = analysed
    user.select_entry("operatingPointCombo", "Sensitive")
    user.set_value("opacitySlider", 0.8)
    user.set_value("thresholdSlider", 0.2)
    user.click("acceptButton")
    user.select_entry("piradsCombo", "4")

    def capture_state():
        names = {role: node.GetName() for role, node in user.case.images.items()}
        texts = [user.read_text(label) for label in ("summaryLabel", "lesionLabel")]
        texts.append(get_colour_bar(user.results.probability).GetTitle())
        sliders = user.ui.opacitySlider.value, user.ui.thresholdSlider.value
        return (
            names,
            texts,
            sliders,
            user.get_rows(),
            user.ui.piradsCombo.currentText,
            user.logic.choice,
        )

    before, picture = capture_state(), render_slice("Red")[0]
    reopen_scene(tmp_path / "scene.mrb")
    user.wait()
    assert capture_state() == before and not user.logic.changes()
    assert np.abs(render_slice("Red")[0].astype(int) - picture).max() <= 2
    user.click("drawLesionButton")
    user.paint_box((slice(11, 12), slice(110, 112), slice(110, 112)))
    assert user.get_rows()[-1][-1] == "Drawn by you" and not user.logic.changes()


def test_results_are_hidden_over_other_patient(analysed, phantom_files, scene):
    user, first = analysed, analysed.case
    displays = [first.get_reference(role).GetDisplayNode() for role in ("outlines", "region")]
    user.leave_module()
    other = load_volume(phantom_files["t2"], "another T2")
    views.get_composite_node("Red").SetBackgroundVolumeID(other.GetID())
    assert not find_coloured_pixels(render_slice("Red")[0]).any()
    assert views.get_composite_node("Red").GetLabelVolumeID() is None
    assert get_colour_bar(first.get_reference("probability")) is None
    for display in displays:
        assert not (
            display.GetVisibility2D() and display.IsDisplayableInView("vtkMRMLSliceNodeRed")
        )

    user.enter_module()
    user.select_entry("t2Selector", "another T2")
    assert user.case.images == {"t2": other} and user.ui.psaEdit.text == ""
    assert user.get_rows() == [] and not any(display.GetVisibility2D() for display in displays)
    user.select_entry("t2Selector", first.image.GetName())
    assert user.get_rows() and all(display.GetVisibility2D() for display in displays)
    user.select_row(0)

    scene.RemoveNode(first.get_reference("adc"))
    user.wait()
    assert first.get_reference("adc") is None and user.ui.adcSelector.currentText == "None"

    first.image.SetAndObserveImageData(first.get_reference("high_b").GetImageData())
    assert (
        user.results.findings is None
        and views.get_composite_node("Red").GetForegroundVolumeID() is None
    )


def test_result_is_stored_on_requesting_case(analysed, phantom_files):
    user, first = analysed, analysed.case
    load_volume(phantom_files["t2"], "another T2")
    first["psa"] = 30
    worker = apply_with_paused_worker(user)
    user.logic.select("t2", slicer.util.getNode("another T2"))
    os.kill(worker.pid, signal.SIGCONT)
    user.wait()
    assert first["findings"]["provenance"]["values"]["psa"] == 30
    assert user.results.findings is None and not find_coloured_pixels(render_slice("Red")[0]).any()


def test_overlay_follows_image_transform(analysed):
    user = analysed
    before = get_array(user.results.probability).copy()
    picture = render_slice("Red")[0]
    add_transform(SHIFT, *user.case.images.values())
    for node in user.case.images.values():
        node.HardenTransform()
    node = slicer.mrmlScene.GetNodeByID("vtkMRMLSliceNodeRed")
    node.JumpSliceByCentering(
        *(node.GetSliceToRAS().MultiplyPoint([0, 0, 0, 1])[:3] + np.array([9, 0, 0]))
    )
    assert np.abs(render_slice("Red")[0].astype(int) - picture).mean() < 0.1
    user.apply()
    assert np.allclose(get_array(user.results.probability), before, atol=0.01)


def test_imported_scene_keeps_cases_separate(analysed, scene, tmp_path):
    user, saved = analysed, analysed.results.findings
    assert scene.WriteToMRB(str(tmp_path / "first.mrb"))
    scene.Clear(0)
    other = user.logic.load(**save_study(phantom(1, cancer=False), tmp_path, False)).wait()
    own = user.apply()
    assert scene.ReadFromMRB(str(tmp_path / "first.mrb"))
    user.wait()
    assert user.case != other and user.results.findings == saved and not user.logic.changes()
    assert not {*user.case.images.values()} & {*other.images.values()}
    assert (
        views.get_composite_node("Red").GetForegroundVolumeID() == user.results.probability.GetID()
    )
    user.select_entry("t2Selector", other.image.GetName())
    assert user.results.findings == own and not user.logic.changes()
