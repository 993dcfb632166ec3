from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from prostate_cad import api, detect
from prostate_cad.loading import replace_segmentations
from prostate_cad.pipeline import detection, images
from prostate_cad.volume import Volume
from support.cohort import create_small_phantom
from support.studies import BUNDLED_MODEL_PATHS, create_clean_study


@pytest.fixture(scope="module")
def result():
    return detect(create_small_phantom(0))


def test_result_has_repr_html_and_rows(result):
    assert len(repr(result)) < 200 and "fusion" in repr(result)
    assert "data:image" in result._repr_html_()
    table = pd.DataFrame(result.lesion_rows())
    assert table["source"].tolist() == ["found", "drawn"]
    assert table["volume_ml"][1] == pytest.approx(result.study.lesion.volume_ml)
    assert table["centroid_l_mm"][0] == result.lesions[0].centroid_lps_mm[0]


def test_a_drawn_lesion_is_scored_like_a_finding_without_detecting_again(result):
    study = result.study

    def measure_drawn_lesion(mask):
        outline = replace_segmentations(study, lesion=Volume(mask, study.t2.grid))
        reviewed = api.apply_reading(result, outline)
        assert reviewed.maps is result.maps
        return reviewed.drawn_lesions[0]

    same = measure_drawn_lesion(result.labels.array == 1)
    assert same.score == pytest.approx(result.lesions[0].score, abs=0.02)
    assert same.adc_median == result.lesions[0].adc_median
    assert measure_drawn_lesion(np.flip(study.lesion.array, 2)).score < 0.2
    corner = np.zeros(study.t2.grid.shape, bool)
    corner[0, :3, :3] = True
    assert measure_drawn_lesion(corner).score is None


@pytest.mark.parametrize("model", ["fusion.t2-dwi", "radiomic-svm.t2-dwi", "textons.t2", "tfm.adc"])
def test_diffusion_is_preprocessed_once(monkeypatch, model):
    calls, original = [], images.preprocess_diffusion
    for module in (images, detection):
        monkeypatch.setattr(
            module, "preprocess_diffusion", lambda *a, **k: calls.append(a) or original(*a, **k)
        )
    result = detect(replace(create_clean_study(), dwi=None), model=BUNDLED_MODEL_PATHS[model])
    assert len(calls) == 1 and result.drawn_lesions[0].adc_median < 1000
