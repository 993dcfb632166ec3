import numpy as np
import pytest

from prostate_cad.common.errors import InputError
from prostate_cad.io.picai import write_picai_table
from prostate_cad.io.tables import read_cases
from prostate_cad.io.volumes import write_volume
from prostate_cad.loading import load_study
from prostate_cad.volume import Volume
from support.cohort import create_small_phantom

MARKSHEET = """patient_id,study_id,patient_age,psa,lesion_PIRADS,case_ISUP,case_csPCa,center
1,11,64,8.7,"3,N/A,5",3,YES,RUMC
1,12,66,,N/A,0,NO,RUMC
2,21,70,4,4,2,YES,ZGT
3,31,70,4,4,0,NO,ZGT
"""


def test_writes_loadable_case_table(tmp_path):
    study, labels = create_small_phantom(1), tmp_path / "picai_labels"

    def save_array(path, array, grid=study.t2.grid):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_volume(Volume(array, grid), path)

    for fold, case in enumerate(("1_11", "1_12", "2_21")):
        for ending, image in {"t2w": study.t2, "adc": study.adc, "hbv": study.high_b}.items():
            directory = tmp_path / "images" / f"picai_public_images_fold{fold}" / case[0]
            save_array(directory / f"{case}_{ending}.mha", image.array, image.grid)
    grades = np.uint8(study.lesion.array * (2 + np.arange(19)[:, None, None] % 2))
    zones = np.uint8(2 * study.gland.array - study.pz.array)
    save_array(labels / "csPCa_lesion_delineations/human_expert/resampled/1_11.nii.gz", grades)
    save_array(labels / "csPCa_lesion_delineations/human_expert/resampled/1_12.nii.gz", 0 * grades)
    save_array(labels / "csPCa_lesion_delineations/AI/Bosma22a/2_21.nii.gz", grades)
    save_array(labels / "anatomical_delineations/whole_gland/AI/Bosma22b/1_11.nii.gz", zones > 0)
    save_array(labels / "anatomical_delineations/zonal_pz_tz/AI/Yuan23/1_11.nii.gz", zones)
    (labels / "clinical_information").mkdir()
    (labels / "clinical_information/marksheet.csv").write_text(MARKSHEET)

    table = tmp_path / "work" / "picai.csv"
    case_count, excluded = write_picai_table(tmp_path / "images", labels, table)
    assert case_count == 2 and "no expert" in excluded["2_21"] and "not in" in excluded["3_31"]
    first, second = read_cases(table)
    assert (first.patient, first.cancer, first.pirads) == ("1", True, None)
    assert (second.patient, second.cancer, second.pirads) == ("1", False, None)
    loaded = load_study(**first.inputs)
    assert np.array_equal(loaded.lesion.array, study.lesion.array)
    assert np.array_equal(loaded.pz.array, study.pz.array) and loaded.psa == 8.7
    assert not load_study(**second.inputs).lesion.array.any()

    table.write_text("someone's work")
    with pytest.raises(InputError, match="holds other rows"):
        write_picai_table(tmp_path / "images", labels, table)
    with pytest.raises(InputError, match="picai_labels"):
        write_picai_table(tmp_path / "images", tmp_path, table)
