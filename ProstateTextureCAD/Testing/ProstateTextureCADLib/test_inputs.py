"""Awkward inputs through the logic: the same map as the clean study's, or a message."""

import gzip
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from prostate_cad import api
from prostate_cad.io.volumes import write_volume
from prostate_cad.loading import load_study
from prostate_cad.phantom import phantom
from prostate_cad.volume import Grid, Volume
from ProstateTextureCADLib.errors import InputError
from ProstateTextureCADLib.exchange import ImageMessage
from ProstateTextureCADLib.scene import images
from ProstateTextureCADLib.scene.case import set_high_b_value
from ProstateTextureCADLib.scene.files import check_not_truncated
from ProstateTextureCADLib.scene.outlines import Outlines, parts_of
from ProstateTextureCADLib.scene.results import Results
from ProstateTextureCADLib.scene.snapshot import Snapshot
from ProstateTextureCADLib.worker.conversion import to_study
from support.application.user import add_transform, load_volume

STUDY = phantom(pixel_mm=0.8)
CLEAN = {role: getattr(STUDY, role) for role in ("t2", "adc", "high_b", "gland", "pz")}
FLIP = np.diag([-1, -1, 1, 1])
MOVE = np.eye(4)
MOVE[:3, :3], MOVE[:3, 3] = Rotation.from_rotvec([0.15, 0, 0.1]).as_matrix(), (30, -20, 12)


@pytest.fixture(scope="module")
def clean():
    return api.detect(load_study(**CLEAN, high_b_value=STUDY.high_b_value))


def permute_axes(volume):
    """Stored with its axes in another order, and one of them flipped."""
    affine = volume.grid.affine[:, [2, 0, 1, 3]]
    shape = tuple(volume.grid.shape[axis] for axis in (2, 0, 1))
    affine[:, 3] += (shape[0] - 1) * affine[:, 0]
    affine[:, 0] *= -1
    return volume.resample_to(Grid(shape, affine))


def transform_input(role, change):
    return {role: replace(CLEAN[role], array=change(CLEAN[role].array))}


def insert_nans(array):
    array = array.copy()
    array[:, ::17, ::13][:2] = np.nan
    return array


def select_inputs(logic, tmp_path, **volumes):
    """Load files with Slicer's own reader, and choose them."""
    nodes = {}
    for role, volume in (CLEAN | volumes).items():
        path = tmp_path / f"{role} é 前.nrrd"
        write_volume(volume, path, compress=False)
        nodes[role] = load_volume(path, is_labels=role in ("gland", "pz"))
        if role in ("gland", "pz"):
            Outlines(logic.case).import_from(nodes[role], {role: list(parts_of(nodes[role]))})
        else:
            logic.select(role, nodes[role])
    set_high_b_value(nodes["high_b"], STUDY.high_b_value)
    return nodes


def assert_same_map(logic, expected, moved=None):
    findings = logic.apply().wait()
    image = images.read_image(Results(logic.case).probability)
    grid = Grid(image.array.shape, image.affine)
    found = Volume(
        image.array, grid if moved is None else grid.apply_transform(np.linalg.inv(moved))
    )
    inside = STUDY.gland.array
    values = found.resample_array(STUDY.t2.grid)[inside], expected.probability.array[inside]
    assert np.corrcoef(*values)[0, 1] > 0.99 and len(findings["lesions"]) == len(expected.lesions)


EQUIVALENT_INPUTS = {
    "axes reordered": {role: permute_axes(CLEAN[role]) for role in ("t2", "adc", "pz")},
    "ADC in mm²/s": transform_input("adc", lambda array: array.astype(np.float64) * 1e-6),
    "T2 rescaled, as integers": transform_input("t2", lambda array: (array * 7).astype(np.uint16)),
    "NaN voxels": transform_input("high_b", insert_nans),
    "a cropped mask valued 255": {
        "gland": transform_input("gland", lambda array: array * np.uint8(255))[
            "gland"
        ].crop_to_foreground()
    },
}


@pytest.mark.parametrize("kind", EQUIVALENT_INPUTS)
def test_equivalent_input_gives_same_map(logic, tmp_path, clean, kind):
    select_inputs(logic, tmp_path, **EQUIVALENT_INPUTS[kind])
    assert_same_map(logic, clean)


def test_transformed_diffusion_gives_same_map(logic, tmp_path, clean):
    away = {
        role: replace(CLEAN[role], grid=CLEAN[role].grid.apply_transform(MOVE))
        for role in ("adc", "high_b")
    }
    nodes = select_inputs(logic, tmp_path, **away)
    add_transform(FLIP @ np.linalg.inv(MOVE) @ FLIP, nodes["adc"], nodes["high_b"])
    assert_same_map(logic, clean)


def test_transformed_study_gives_same_map(logic, tmp_path, clean):
    select_inputs(logic, tmp_path)
    add_transform(FLIP @ MOVE @ FLIP, *logic.case.images.values())
    assert_same_map(logic, clean, MOVE)


INVALID_INPUTS = {
    "swapped": ({"adc": CLEAN["high_b"], "high_b": CLEAN["adc"]}, "(adc|high_b) é 前"),
    "T2 as ADC": ({"adc": CLEAN["t2"]}, "adc é 前"),
    "ADC elsewhere": (
        {
            "adc": replace(
                CLEAN["adc"],
                grid=CLEAN["adc"].grid.apply_transform(np.linalg.matrix_power(MOVE, 9)),
            )
        },
        "adc é 前",
    ),
}


@pytest.mark.parametrize("kind", INVALID_INPUTS)
def test_engine_error_names_node_and_stores_no_result(logic, tmp_path, kind):
    volumes, name = INVALID_INPUTS[kind]
    nodes = select_inputs(logic, tmp_path, **volumes)
    with pytest.raises(InputError, match=name) as raised:
        logic.apply().wait()
    with pytest.raises(ValueError) as expected:
        names = {role: node.GetName() for role, node in nodes.items()}
        api.detect(load_study(**CLEAN | volumes, high_b_value=STUDY.high_b_value, names=names))
    assert str(raised.value) == str(expected.value)
    assert Results(logic.case).findings is Results(logic.case).probability is None


def test_pz_only_input_reports_assessed_region(logic):
    logic.load_phantom().wait()
    segmentation = Outlines(logic.case)
    segmentation.node.GetSegmentation().ClearSegment(segmentation.get_or_add_segment("gland"))
    assert "peripheral zone only" in logic.apply().wait()["assessed"]


def test_truncated_file_is_rejected(logic, tmp_path):
    write_volume(STUDY.t2, tmp_path / "whole.nii")
    content = gzip.compress((tmp_path / "whole.nii").read_bytes(), 1)
    (tmp_path / "cut.nii.gz").write_bytes(content[: len(content) // 2])
    with pytest.raises(InputError, match=r"cut\.nii\.gz"):
        logic.load_image("t2", tmp_path / "cut.nii.gz").wait()
    assert logic.case is None

    # Slicer's own reader fills what is missing with zeros.
    (tmp_path / "short.nii").write_bytes((tmp_path / "whole.nii").read_bytes()[:-2])
    select_inputs(logic, tmp_path)
    check_not_truncated(load_volume(tmp_path / "whole.nii"))
    for name in ("cut.nii.gz", "short.nii"):
        logic.select("high_b", node := load_volume(tmp_path / name))
        with pytest.raises(InputError, match=f"{name} cannot be used"):
            logic.apply().wait()
        with pytest.raises(InputError, match=f"{name} cannot be used"):
            Outlines(logic.case).import_from(node, {"gland": ["1"]})


def test_dti_series_matches_file_reader(logic, data):
    files = {role: data / "dti" / "ProstateX-0218" / f"{role}.nii.gz" for role in ("t2", "dti")}
    for role, path in files.items():
        logic.load_image(role, path).wait()
    assert logic.case.get_reference("dti").IsA("vtkMRMLDiffusionWeightedVolumeNode")
    sent, read = to_study(Snapshot.capture(logic.case).to_message()).dti, load_study(**files).dti
    assert np.array_equal(sent.array, read.array) and np.allclose(sent.b_values, read.b_values)
    assert np.allclose(sent.gradients, read.gradients, atol=1e-6)


def test_series_is_rejected_as_single_volume(logic, tmp_path):
    select_inputs(logic, tmp_path)
    logic.select(
        "adc", images.add_image(ImageMessage(STUDY.dwi.array, STUDY.dwi.grid.affine), "series")
    )
    with pytest.raises(InputError, match="series holds several volumes"):
        logic.apply().wait()


def test_single_dicom_series_loads_and_mixed_patients_are_rejected(logic, data, tmp_path):
    qin = data / "dicom" / "QIN-PROSTATE-001"
    t2 = next((data / "dicom" / "ProstateX-0000").glob("4*"))
    node = logic.load_image("t2", next(t2.iterdir())).wait()
    assert images.get_shape(node)[0] == len(list(t2.iterdir()))
    shutil.copytree(t2, tmp_path / "t2")
    shutil.copytree(qin / "ADC", tmp_path / "adc")
    with pytest.raises(InputError, match="patient"):
        logic.analyse_dicom(tmp_path).wait()
    assert logic.case.image is node
