"""Signing, amended versions, each study's own directory, and Send to PACS."""

import json
import socket
from pathlib import Path

import numpy as np
import pydicom
import pytest

from ProstateTextureCADLib import preferences
from ProstateTextureCADLib.errors import InputError
from ProstateTextureCADLib.scene import views
from ProstateTextureCADLib.scene.outlines import Outlines
from support.application.studies import save_visit
from support.application.user import reopen_scene
from support.pacs import run_storescp


def read_reading(directory):
    return json.loads((directory / "findings.json").read_bytes())["reading"]


def sign(user):
    user.click("signButton")
    assert user.message.startswith("Signed. Saved in"), user.message
    return Path(user.case["signed"]["directory"])


@pytest.fixture
def pacs(tmp_path):
    """DCMTK's storage server on loopback: its address, and the directory that it writes to."""
    with run_storescp(tmp_path / "pacs") as destination:
        yield destination, tmp_path / "pacs" / "received"


def test_export_does_not_sign(analysed, tmp_path):
    analysed.complete_review()
    assert analysed.read_text("readingLabel").startswith("Not signed yet: 1 lesion, PI-RADS 4")
    assert read_reading(analysed.export(tmp_path))["signed"] is False
    assert "unsigned draft" in analysed.message and analysed.case["signed"] is None


def test_change_after_signing_becomes_amended_version(analysed, tmp_path):
    user = analysed
    user.complete_review()
    directory = sign(user)
    first_pdf = (directory / "report.pdf").read_bytes()
    assert user.read_text("readingLabel").startswith("Signed: 1 lesion, PI-RADS 4")
    assert not user.ui.signButton.enabled

    user.select_row(0)
    user.select_entry("piradsCombo", "5")
    assert "Changed since it was signed by AB" in user.read_text("readingLabel")
    with pytest.raises(InputError, match="signed"):
        user.logic.export(directory).wait()
    assert (directory / "report.pdf").read_bytes() == first_pdf
    reopen_scene(tmp_path / "scene.mrb")
    user.wait()
    assert user.ui.signButton.text == "Sign amendment" and sign(user) == directory
    readings = read_reading(directory / "versions" / "1"), read_reading(directory)
    assert [(each["version"], each["pirads"]) for each in readings] == [(1, 4), (2, 5)]
    assert (directory / "versions" / "1" / "report.pdf").read_bytes() == first_pdf


def test_changed_psa_needs_new_signature(analysed):
    user = analysed
    user.complete_review()
    directory = sign(user)
    user.type_text("psaEdit", "20")
    user.wait()
    assert user.ui.signButton.text == "Sign amendment"
    sign(user)
    assert "PSA 20" in read_reading(directory)["draft"]
    assert "PSA 20" not in read_reading(directory / "versions" / "1")["draft"]


def test_second_patient_never_replaces_first(user, data, tmp_path):
    directories = []
    for name, number in (("A", "0000"), ("B", "0015")):
        study = save_visit(data / "mri" / f"ProstateX-{number}", tmp_path / name, f"ID-{name}")
        user.click("dicomButton", study)
        user.complete_review()
        user.type_text("labelEdit", name)
        directories += [sign(user), user.export(tmp_path / "out")]
    with pytest.raises(InputError, match="study"):
        user.logic.export(directories[1]).wait()
    assert [read_reading(directory)["label"] for directory in directories] == [*"AABB"]
    assert not any("ID-" in directory.name for directory in directories)


def test_study_fields_and_identity_reach_report(user, data, tmp_path):
    user.click("dicomButton", save_visit(data / "mri" / "ProstateX-0000", tmp_path / "in", "ID-77"))
    user.complete_review()
    texts = {"indication": "Rising PSA", "bones": "Sclerotic focus", "lymph_nodes": "None enlarged"}
    for name, text in zip(("indication", "bones", "lymphNodes"), texts.values(), strict=True):
        user.type_text(f"{name}Edit", text)
    user.select_entry("piQualCombo", "2")
    user.select_entry("seminalVesiclesCombo", "Left")
    user.select_entry("protocolCombo", "Biparametric")
    directory = sign(user)
    expected = texts | {"pi_qual": 2, "seminal_vesicles": "left", "protocol": "biparametric"}
    assert read_reading(directory).items() >= expected.items()
    assert "ID-77" not in (directory / "report.html").read_text("utf-8")
    user.click("identifyCheck")
    text = (user.export(tmp_path / "out") / "report.html").read_text("utf-8")
    assert "ID-77" in text and "Rising PSA" in text


def test_unassessable_study_is_signed_as_x(analysed):
    user = analysed
    user.click("noLesionCheck")
    user.type_text("readerEdit", "AB")
    user.click("dwiInadequateCheck")
    assert user.ui.negativeCombo.currentText == "(X)"
    reading = read_reading(sign(user))
    assert (reading["pirads"], reading["inadequate_sequences"]) == ("X", ["dwi"])


def test_lesion_outside_gland_cannot_be_signed_or_exported(analysed, tmp_path):
    user = analysed
    user.complete_review()
    slice_index = views.find_central_voxel(Outlines(user.case).get_union("gland"))[0]
    user.click("missedButton")
    user.paint_box(np.s_[slice_index : slice_index + 1, 10:20, 10:20])
    user.select_entry("piradsCombo", "4")
    assert "outside the gland" in user.read_text("scoresHint")
    for button, *answers in (("signButton",), ("exportButton", tmp_path / "out")):
        user.click(button, *answers)
        assert "outside the gland" in user.message and '"' not in user.message
    assert user.case["signed"] is None and not (tmp_path / "out").exists()


def test_study_is_opened_signed_and_sent_in_eight_actions(user, data, pacs):
    from DICOMLib import DICOMUtils

    destination, received_directory = pacs
    preferences.set_preference("destination", destination)
    preferences.set_preference("reader", "AB")
    with DICOMUtils.TemporaryDICOMDatabase() as database:
        DICOMUtils.importDicom(str(data / "dicom" / "ProstateX-0000"), database)
        user.action_count = 0
        user.click_widget("databaseButton")
        user.click_widget("databaseAnalyseButton")
    false_finding_count = len(user.get_rows()) - 1  # each takes N and X
    for key in "a55" + "nx" * false_finding_count:
        user.press_key(key)
    user.click_widget("finishButton")
    user.click_widget("sendButton")
    assert user.message == f"Sent to {destination}."
    assert user.action_count - 2 * false_finding_count <= 8 and not user.dialogs.shown
    modalities = {pydicom.dcmread(path).Modality for path in received_directory.iterdir()}
    assert {"RTSTRUCT", "SEG", "SR", "DOC"} <= modalities
    assert f"Sent to {destination}" in user.read_text("readingLabel")


def test_failed_delivery_keeps_signature_and_is_shown(user, data):
    user.click("dicomButton", data / "dicom" / "ProstateX-0000")
    user.click("sendButton")
    assert "Enter the PACS" in user.message
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        user.type_text("destinationEdit", f"PACS@127.0.0.1:{closed_port.getsockname()[1]}")
        user.click("sendButton")
        assert "cannot be signed yet" in user.message
        user.complete_review()
        user.click("sendButton")
    assert "127.0.0.1" in user.message and not user.message.startswith("Sent")
    assert (
        "Not sent" in user.read_text("readingLabel") and user.ui.sendButton.text == "Send to PACS"
    )
