"""Nodes that Slicer's own readers made, against the engine's readers of the same files."""

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
import vtk
from scipy.spatial.transform import Rotation

from prostate_cad.io.diffusion_series import read_diffusion_series
from prostate_cad.io.volumes import read_volume, write_volume
from prostate_cad.volume import Grid, Volume
from ProstateTextureCADLib.errors import InputError
from ProstateTextureCADLib.exchange import ImageMessage
from ProstateTextureCADLib.scene import images
from support.application.user import add_transform, load_volume, reopen_scene
from support.slicer_app import logics

FLIP = np.diag([-1, -1, 1, 1])
RIGID_TRANSFORM = np.eye(4)
RIGID_TRANSFORM[:3, :3], RIGID_TRANSFORM[:3, 3] = (
    Rotation.from_rotvec([0.2, -0.1, 0.3]).as_matrix(),
    (5, -8, 3),
)
GRID = Grid.create_axial((4, 9, 11), (3, 0.7, 0.6), (4, 5, 6)).apply_transform(RIGID_TRANSFORM)
GRADIENTS = np.vstack([np.zeros(3), Rotation.random(7, random_state=0).apply([1, 0, 0])])
B_VALUES = np.array([0, 500, 500, 500, 500, 1000, 1000, 1000.0])


def generate_noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def write_nrrd(path, array, kind, fields):
    """Components first, on GRID, in LPS."""
    axes = " ".join(f"({x},{y},{z})" for x, y, z in GRID.affine[:3, 2::-1].T)
    header = [
        "NRRD0005\ntype: float\ndimension: 4\nspace: left-posterior-superior",
        f"sizes: {' '.join(map(str, array.shape[::-1]))}\nspace directions: none {axes}",
        f"kinds: {kind} domain domain domain\nendian: little\nencoding: raw",
        "space origin: ({},{},{})".format(*GRID.affine[:3, 3]),
        *fields,
    ]
    path.write_bytes("\n".join([*header, "", ""]).encode() + array.tobytes())
    return path


@pytest.fixture
def dwi_file(tmp_path):
    frame = Rotation.from_rotvec([0, 0.4, 0.2]).as_matrix()
    stored = GRADIENTS @ frame * np.sqrt(B_VALUES / 1000)[:, None]
    fields = ["measurement frame: " + " ".join(f"({x},{y},{z})" for x, y, z in frame.T)]
    fields += ["modality:=DWMRI", "DWMRI_b-value:=1000"]
    fields += [f"DWMRI_gradient_{n:04d}:={x} {y} {z}" for n, (x, y, z) in enumerate(stored)]
    return write_nrrd(tmp_path / "dwi.nrrd", generate_noise(*GRID.shape, 8), "list", fields)


def test_oblique_volume_includes_parent_transform(tmp_path):
    write_volume(Volume(generate_noise(*GRID.shape), GRID), tmp_path / "t2.nii.gz")
    node, volume = load_volume(tmp_path / "t2.nii.gz"), read_volume(tmp_path / "t2.nii.gz")
    assert np.allclose(images.read_image(node).affine, volume.grid.affine, atol=1e-4)
    add_transform(RIGID_TRANSFORM, node)
    image = images.read_image(node)
    assert np.array_equal(image.array, volume.array)
    assert np.allclose(image.affine, FLIP @ RIGID_TRANSFORM @ FLIP @ volume.grid.affine, atol=1e-4)


def test_dwi_node_returns_b_values_and_lps_gradients(dwi_file):
    node, series = load_volume(dwi_file), read_diffusion_series(dwi_file)
    assert node.IsA("vtkMRMLDiffusionWeightedVolumeNode")
    image = images.read_image(node)
    assert np.array_equal(image.array, series.array)
    assert np.allclose(image.b_values, B_VALUES) and np.allclose(image.gradients, GRADIENTS)
    add_transform(RIGID_TRANSFORM, node)
    turned = GRADIENTS @ (FLIP @ RIGID_TRANSFORM @ FLIP)[:3, :3].T
    assert np.allclose(images.read_image(node).gradients, turned)


def test_tensor_node_preserves_eigenvalues(tmp_path):
    tensors = generate_noise(*GRID.shape, 6) * 1e-4 + np.float32([1.5, 0, 0, 1, 0, 0.7]) * 1e-3
    frame = "measurement frame: (1,0,0) (0,1,0) (0,0,1)"
    path = write_nrrd(tmp_path / "dti.nrrd", tensors, "3D-symmetric-matrix", [frame])
    image = images.read_image(load_volume(path))
    expected = np.linalg.eigvalsh(read_diffusion_series(path).array)
    assert np.allclose(np.linalg.eigvalsh(image.array), expected, atol=1e-8)


@pytest.mark.parametrize("kind", ["volume", "multi-b", "directions", "tensors"])
def test_image_round_trips_through_scene_file(kind, tmp_path):
    tensors = generate_noise(*GRID.shape, 3, 3)
    image = {
        "volume": ImageMessage(generate_noise(*GRID.shape), GRID.affine),
        "multi-b": ImageMessage(
            generate_noise(3, *GRID.shape), GRID.affine, np.array([800, 50, 50.0])
        ),
        "directions": ImageMessage(
            generate_noise(8, *GRID.shape), GRID.affine, B_VALUES, GRADIENTS
        ),
        "tensors": ImageMessage(tensors + tensors.swapaxes(3, 4), GRID.affine),
    }[kind]
    images.add_image(image, "image")
    reopen_scene(tmp_path / "scene.mrb")
    read = images.read_image(slicer.util.getNode("image"))
    assert np.array_equal(read.array, image.array)
    for name in ("affine", "b_values", "gradients"):
        expected, found = getattr(image, name), getattr(read, name)
        assert found is None if expected is None else np.allclose(found, expected, atol=1e-4)


def test_sequence_uses_dicom_b_values_and_proxy_transform(scene):
    sequence = images.add_image(
        ImageMessage(generate_noise(3, *GRID.shape), GRID.affine), "diffusion"
    )
    assert images.read_image(sequence).b_values is None
    sequence.SetAttribute("MultiVolume.FrameLabels", "0.0,4000.0,8000.0")
    sequence.SetAttribute("MultiVolume.FrameIdentifyingDICOMTagName", "AcquisitionTime")
    assert images.read_image(sequence).b_values is None
    sequence.SetAttribute("MultiVolume.FrameLabels", "50.0,400.0,800.0")
    sequence.SetAttribute("MultiVolume.FrameIdentifyingDICOMTagName", "Siemens.B-value")
    browser = scene.AddNewNodeByClass("vtkMRMLSequenceBrowserNode")
    browser.SetAndObserveMasterSequenceNodeID(sequence.GetID())
    logics["Sequences"].UpdateProxyNodesFromSequences(browser)
    add_transform(RIGID_TRANSFORM, browser.GetProxyNode(sequence))
    image = images.read_image(sequence)
    assert image.b_values.tolist() == [50, 400, 800]
    assert np.allclose(image.affine, FLIP @ RIGID_TRANSFORM @ FLIP @ GRID.affine)


def test_nonlinear_transform_resamples_volume_and_rejects_gradients(scene, dwi_file):
    grid = Grid.create_axial((9, 40, 40), (3, 1, 1))
    positions = grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1))
    node = images.add_image(ImageMessage(np.float32(positions[..., 0] + 100), grid.affine), "ramp")
    before, after = vtk.vtkPoints(), vtk.vtkPoints()
    for corner in grid.get_corners_lps() * [-1, -1, 1]:
        before.InsertNextPoint(corner)
        after.InsertNextPoint(np.add(corner, [4 + 3 * (corner[1] < -1) * (corner[2] > 1), 0, 0]))
    spline = vtk.vtkThinPlateSplineTransform(source_landmarks=before, target_landmarks=after)
    spline.SetBasisToR()
    warp = scene.AddNewNodeByClass("vtkMRMLTransformNode")
    warp.SetAndObserveTransformToParent(spline)
    node.SetAndObserveTransformNodeID(warp.GetID())
    image = images.read_image(node)
    seen = Volume(image.array, Grid(grid.shape, image.affine)).to_sitk()
    for point in ([12.0, 30, 18], [25.0, 10, 6]):
        moved = np.multiply(spline.TransformPoint(np.multiply(point, [-1, -1, 1])), [-1, -1, 1])
        value = seen.EvaluateAtPhysicalPoint(moved.tolist(), sitk.sitkLinear)
        assert value == pytest.approx(point[0] + 100, abs=0.1)
    dwi = load_volume(dwi_file)
    dwi.SetAndObserveTransformNodeID(warp.GetID())
    with pytest.raises(InputError, match="rigid"):
        images.read_image(dwi)
