"""What `load_study` makes of inputs in memory, drawn lesions, zones and numbers."""

import json
from dataclasses import asdict, fields

import numpy as np
import pytest

from prostate_cad import InputError, load_study
from prostate_cad.loading import replace_segmentations
from prostate_cad.study import INPUTS, Study, list_satisfied_requirements
from prostate_cad.volume import Volume
from support.studies import create_clean_study, save_volume


def test_inputs_have_study_fields_and_serialise():
    field_names = {field.name for field in fields(Study)}
    assert INPUTS.keys() - field_names == {"pixel_mm", "points"}
    assert json.loads(json.dumps([asdict(entry) for entry in INPUTS.values()]))[0]["name"] == "t2"
    assert list_satisfied_requirements({"t2", "adc", "psa"}) == ("t2", "adc", "psa")
    assert list_satisfied_requirements({"dwi"}) == ("diffusion", "adc", "multi_b")


def test_loads_simpleitk_images_and_zero_map():
    study = create_clean_study()
    images = {name: getattr(study, name).to_sitk() for name in ("t2", "adc", "high_b", "gland")}
    actual = load_study(**images, map=images["adc"] * 0, psa="7,5")
    for name in images:
        assert np.array_equal(getattr(actual, name).array, getattr(study, name).array)
    assert actual.psa == 7.5 and actual.map.array.shape == study.adc.array.shape
    with pytest.raises(InputError, match="one volume"):
        load_study(t2=images["t2"][:, :, 0])


def test_reads_each_lesion_label_as_part(tmp_path):
    t2 = create_clean_study().t2
    labels = np.zeros(t2.grid.shape, np.float32)
    labels[5, 50:56, 50:56], labels[7, 60:64, 60:64] = 1.00002, 2.99997
    path = save_volume(Volume(labels, t2.grid), tmp_path / "lesions.nii.gz")
    (tmp_path / "reading.json").write_text('{"reader": "Zoë", "lesions": []}', "utf-8-sig")

    study = load_study(t2=t2, lesion=path, reading=tmp_path / "reading.json")

    assert [(p.label, p.mask.array.sum()) for p in study.lesion_parts] == [(1, 36), (3, 16)]
    assert np.array_equal(study.lesion.array, labels > 0) and study.reading.reader == "Zoë"
    one = replace_segmentations(study, lesion=f"{path}:3", reading=None)
    assert ([part.label for part in one.lesion_parts], one.reading) == ([3], None)
    again = replace_segmentations(one, lesion=study.lesion_parts)
    assert np.array_equal(again.lesion.array, study.lesion.array)


def test_rejects_lesion_label_map_containing_gland():
    study = create_clean_study()
    labels = Volume(study.gland.array.astype(np.uint8) + study.lesion.array, study.gland.grid)
    with pytest.raises(InputError, match="Segments: 1, 2"):
        load_study(t2=study.t2, lesion=labels)


@pytest.mark.parametrize("text", ["", "[1]", "{", "[" * 10_000])
def test_rejects_reading_that_is_not_json_object(tmp_path, text):
    (tmp_path / "reading.json").write_text(text)
    with pytest.raises(InputError, match="JSON"):
        load_study(t2=create_clean_study().t2, reading=tmp_path / "reading.json")


def test_detects_transition_zone_given_as_pz():
    study = create_clean_study()
    inner = Volume(study.gland.array & ~study.pz.array, study.gland.grid)
    with pytest.raises(InputError, match="where the transition zone is"):
        load_study(t2=study.t2, gland=study.gland, pz=inner)
    alone = load_study(t2=study.t2, pz=inner)
    assert "transition zone" in alone.flags[0]
    assert replace_segmentations(alone, pz=study.pz).flags == ()
