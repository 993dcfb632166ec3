import numpy as np
import pytest

from prostate_cad.io.volumes import write_volume
from prostate_cad.volume import Grid, Volume
from ProstateTextureCADLib.errors import InputError
from ProstateTextureCADLib.exchange import ImageMessage
from ProstateTextureCADLib.scene import preselection
from ProstateTextureCADLib.scene.case import SceneCase, get_high_b_value
from ProstateTextureCADLib.scene.images import add_image
from support.application.user import load_volume

VOLUME = Volume(
    np.arange(8, dtype=np.float32).reshape(2, 2, 2), Grid.create_axial((2, 2, 2), (1, 1, 1))
)


def add_named_volume(name):
    return add_image(ImageMessage(VOLUME.array, VOLUME.grid.affine), name)


def add_volume_from_file(path):
    path.parent.mkdir(exist_ok=True)
    write_volume(VOLUME, path)
    return load_volume(path)


def add_dicom_volume(scene, name, patient, study):
    """Filed as Slicer's DICOM module files it."""
    node, tree = add_named_volume(name), scene.GetSubjectHierarchyNode()
    item = tree.GetItemByUID("DICOM", study)
    if not item:
        subject = tree.CreateSubjectItem(tree.GetSceneItemID(), patient)
        tree.SetItemAttribute(subject, "DICOM.PatientID", patient)
        item = tree.CreateStudyItem(subject, "MR")
        tree.SetItemUID(item, "DICOM", study)
    tree.CreateItem(item, node)
    return node


def create_preselected_case(t2):
    case = SceneCase.get_or_create(t2)
    preselection.preselect_inputs(case)
    return case


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("4: t2_tse_tra", "t2"),
        ("3: t2_tse_sag", None),
        ("5: COR T2 FSE", None),
        ("7: ep2d_diff_tra_DYNDIST_ADC", "adc"),
        ("8: ep2d_diff_tra_DYNDISTCALC_BVAL", "high_b"),
        ("10000_1000000_hbv", "high_b"),
        ("Exponential Apparent Diffusion Coefficient", None),
        ("t2_mask", None),
    ],
)
def test_role_is_inferred_from_scanner_names(name, role):
    assert preselection.infer_image_role(add_named_volume(name)) == role


@pytest.mark.parametrize(
    ("name", "value"),
    [("DWI b1400", 1400), ("b=2000", 2000), ("b50_800", None), ("b800_calc", None), ("hbv", None)],
)
def test_b_value_is_parsed_from_unambiguous_names(name, value):
    assert get_high_b_value(add_named_volume(name)) == value


def test_ambiguous_candidates_are_not_preselected():
    t2 = add_named_volume("T2")
    add_named_volume("ADC"), add_named_volume("ADC repeat")
    high_b = add_named_volume("high-b")
    assert preselection.find_unique_t2() is t2
    assert create_preselected_case(t2).images == {"t2": t2, "high_b": high_b}
    add_named_volume("T2 repeat")
    assert preselection.find_unique_t2() is None


@pytest.mark.parametrize(
    "names",
    [("a/t2.nrrd", "a/adc.nrrd", "b/adc.nrrd"), ("11_t2.nrrd", "11_adc.nrrd", "12_adc.nrrd")],
)
def test_other_patient_file_is_not_preselected(tmp_path, names):
    t2, _ = add_volume_from_file(tmp_path / names[0]), add_volume_from_file(tmp_path / names[2])
    assert create_preselected_case(t2).get_reference("adc") is None
    own = add_volume_from_file(tmp_path / names[1])
    assert create_preselected_case(t2).get_reference("adc") is own


def test_dicom_studies_are_not_mixed(scene):
    t2 = add_dicom_volume(scene, "T2", "first", "1.1")
    other, own = (
        add_dicom_volume(scene, "ADC", "second", "1.2"),
        add_dicom_volume(scene, "ADC", "first", "1.1"),
    )
    case = create_preselected_case(t2)
    assert case.get_reference("adc") is own and case.patient_id == "first"
    case.set_reference("adc", other)
    with pytest.raises(InputError, match="different studies"):
        case.check_same_study()
