"""Diffusion as Slicer's own readers hold it gives the map that the engine makes from arrays."""

import nrrd
import numpy as np
import pytest
import slicer

from prostate_cad import api
from prostate_cad.loading import load_study
from prostate_cad.phantom import phantom
from ProstateTextureCADLib.scene import images
from support.application.rendering import find_coloured_pixels, get_layers, render_slice
from support.application.user import get_array
from support.dti import add_dti

STUDY = add_dti(phantom())
SEGMENTED_INPUTS = {role: getattr(STUDY, role) for role in ("t2", "gland", "pz")}


def write_series(path, series, fields):
    """A NRRD file with the volumes along its first axis, as Slicer's converters write them."""
    affine = series.grid.affine
    header = {
        "space": "left-posterior-superior",
        "space directions": np.vstack([np.full(3, np.nan), affine[:3, 2::-1].T]),
        "space origin": affine[:3, 3],
        "kinds": ["list", "domain", "domain", "domain"],
        "encoding": "raw",
    }
    nrrd.write(str(path), series.array.transpose(0, 3, 2, 1), header | fields)
    return str(path)


def load_as_sequence(directory):
    labels = " ".join(f"{b:g}" for b in STUDY.dwi.b_values)
    fields = {"axis 0 index type": "numeric", "axis 0 index values": labels}
    fields["labels"] = ["b-value", "", "", ""]
    return slicer.util.loadSequence(write_series(directory / "series.seq.nrrd", STUDY.dwi, fields))


def load_as_multi_volume(directory):
    fields = {
        "MultiVolume.FrameLabels": ",".join(f"{b:g}" for b in STUDY.dwi.b_values),
        "MultiVolume.FrameIdentifyingDICOMTagName": "Siemens.B-value",
        "MultiVolume.NumberOfFrames": len(STUDY.dwi.b_values),
    }
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLMultiVolumeNode", "series")
    storage = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLMultiVolumeStorageNode")
    storage.SetFileName(write_series(directory / "series.nrrd", STUDY.dwi, fields))
    assert storage.ReadData(node)
    return node


def load_as_dwi_node(directory):
    fields = {"modality": "DWMRI", "DWMRI_b-value": 800, "measurement frame": np.eye(3)}
    for number, gradient in enumerate(STUDY.dti.gradients):
        fields[f"DWMRI_gradient_{number:04}"] = " ".join(map(str, gradient))
    return slicer.util.loadVolume(write_series(directory / "series.nrrd", STUDY.dti, fields))


def assert_same_map(user, **diffusion):
    expected = api.detect(load_study(**SEGMENTED_INPUTS, **diffusion)).probability.array
    user.apply()
    assert expected.max() > 0.2
    assert np.allclose(get_array(user.results.probability), expected, atol=0.02)
    assert find_coloured_pixels(render_slice("Red")[0]).any()
    assert (
        get_layers("Green")[0] is user.case.get_reference("computed_adc")
        and render_slice("Green")[0].std() > 20
    )


@pytest.mark.parametrize(
    ("load", "role", "kind"),
    [
        (load_as_sequence, "dwi", "vtkMRMLSequenceNode"),
        (load_as_multi_volume, "dwi", "vtkMRMLMultiVolumeNode"),
        (load_as_dwi_node, "dti", "vtkMRMLDiffusionWeightedVolumeNode"),
    ],
)
def test_series_node_gives_same_map(user, phantom_files, tmp_path, load, role, kind):
    user.logic.load(**{name: phantom_files[name] for name in SEGMENTED_INPUTS}).wait()
    node = load(tmp_path)
    assert node.GetClassName() == kind
    user.wait()
    user.select_entry(f"{role}Selector", node.GetName())
    assert user.case.get_reference(role) is node
    assert_same_map(user, **{role: getattr(STUDY, role)})


def test_missing_b_values_are_requested(user, phantom_files, tmp_path):
    user.logic.load(**{name: phantom_files[name] for name in SEGMENTED_INPUTS}).wait()
    user.click("dwiFileButton", write_series(tmp_path / "series.nrrd", STUDY.dwi, {}))
    assert "b-values" in user.read_text("inputsHint")
    user.click("applyButton")
    assert "does not record its b-values" in user.message
    for typed, complaint in (("50 400", "2 b-values"), ("low high", "not a list")):
        user.type_text("bValuesEdit", typed)
        user.click("applyButton")
        assert complaint in user.message
    user.type_text("bValuesEdit", "; ".join(map(str, STUDY.dwi.b_values)))
    assert_same_map(user, dwi=STUDY.dwi)


def test_tensor_node_gives_same_map(user, phantom_files, tmp_path):
    adc, affine = STUDY.adc.array, STUDY.adc.grid.affine
    header = {
        "space": "left-posterior-superior",
        "space directions": np.vstack([np.full(3, np.nan), affine[:3, 2::-1].T]),
        "space origin": affine[:3, 3],
        "kinds": ["3D-matrix", "domain", "domain", "domain"],
        "measurement frame": np.eye(3),
        "encoding": "raw",
    }
    tensors = 1e-6 * np.multiply.outer(np.diag([1.1, 1, 0.9]).ravel(), adc.T)
    nrrd.write(str(tmp_path / "tensors.nrrd"), tensors.astype(np.float32), header)
    user.logic.load(**{name: phantom_files[name] for name in SEGMENTED_INPUTS}).wait()
    node = slicer.util.loadVolume(str(tmp_path / "tensors.nrrd"))
    assert node.IsA("vtkMRMLDiffusionTensorVolumeNode")
    user.wait()
    user.select_entry("dtiSelector", "tensors")
    sent = images.read_image(user.case.get_reference("dti"))
    assert np.allclose(sent.array, tensors.T.reshape(*adc.shape, 3, 3), atol=1e-9)
    assert np.allclose(sent.affine, affine, atol=1e-4)
    user.click("dwiFileButton", phantom_files["dwi"])  # tensors alone give no high-b image
    assert_same_map(user, dti=tmp_path / "tensors.nrrd", dwi=STUDY.dwi)
