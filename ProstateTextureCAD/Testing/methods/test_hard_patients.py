"""No reassuring wrong answer: simulated tumours and artefacts, in phantoms and in real studies."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

from prostate_cad import InputError, detect, load_model, load_study
from prostate_cad.anatomy.segmentation import segment_missing_anatomy
from prostate_cad.phantom import phantom
from prostate_cad.volume import Volume, compute_dice
from support.studies import BUNDLED_MODEL_PATHS, load_real_inputs, translate_volume

RELEASED = sorted((Path(__file__).parent / "models-1").glob("fusion-*.npz"))
READ_DIFFUSION = ["radiomic-svm.t2-dwi", "tfm.adc", "baseline.t2-dwi"]
REAL = {"healthy": ("ProstateX-0008", 1400), "cancer": ("ProstateX-0046", 800)}


@cache
def create_synthetic_study(kind):
    return replace(phantom(2, kind == "cancer", pixel_mm=1.0, field_mm=88), dwi=None, psa=None)


@cache
def load_real_study(data, kind):
    name, b_value = REAL[kind]
    lesion = data / "mri" / name / "lesion.nii.gz"
    return segment_missing_anatomy(
        load_study(**load_real_inputs(data, name), high_b_value=b_value, lesion=lesion)
    )


@pytest.fixture(params=["synthetic", "real"])
def patient(request):
    """A function from "healthy" or "cancer" to such a study."""
    if request.param == "synthetic":
        return create_synthetic_study
    return lambda kind: load_real_study(request.getfixturevalue("data"), kind)


@cache
def detect_unaltered(study):
    return detect(study)


def compute_positions_mm(study):
    """The LPS position of each diffusion voxel, from the gland's centre, and the gland."""
    grid, gland = study.adc.grid, study.gland.resample_array(study.adc.grid)
    points = grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1))
    return points - points[gland].mean(axis=0), gland


def replace_arrays(study, **arrays):
    volumes = {name: Volume(a.astype("f4"), study.adc.grid) for name, a in arrays.items()}
    return replace(study, **volumes)


def insert_tumour(study, tumour_mask, adc):
    """Lower the ADC in `tumour_mask`, keeping the unweighted signal and the T2."""
    b_value, (_, gland) = study.high_b_value * 1e-6, compute_positions_mm(study)
    unweighted = np.median((study.high_b.array * np.exp(b_value * study.adc.array))[gland])
    inside = np.random.default_rng(1).normal(adc, 50, tumour_mask.shape)
    return replace_arrays(
        study,
        adc=np.where(tumour_mask, inside, study.adc.array),
        high_b=np.where(tumour_mask, unweighted * np.exp(-b_value * inside), study.high_b.array),
    )


def add_shadow(study, direction):
    depth_mm = compute_positions_mm(study)[0] @ direction
    return replace_arrays(study, high_b=study.high_b.array * np.interp(depth_mm, (-4, 4), (1, 0.2)))


def remove_tumour_adc(study):
    return replace_arrays(study, adc=study.adc.array * ~study.lesion.resample_array(study.adc.grid))


def remove_tumour_side(study):
    x_mm = compute_positions_mm(study)[0][..., 0]
    is_retained = x_mm * np.sign(x_mm[study.lesion.resample_array(study.adc.grid)].mean()) < -2
    return replace_arrays(
        study, adc=study.adc.array * is_retained, high_b=study.high_b.array * is_retained
    )


def convert_to_exponential_adc(study):
    exponential = 4000 * np.exp(-study.high_b_value * 1e-6 * study.adc.array)
    return replace_arrays(study, adc=exponential * (study.adc.array > 0))


def has_flag(result, text):
    return any(text in flag for flag in result.flags)


@pytest.mark.parametrize(("part", "adc"), [(0.5, 850), (0.8, 650), (1, 780), ("pz", 750)])
def test_large_tumour_scores_high_and_is_segmented_whole(patient, part, adc):
    study = patient("healthy")
    points, gland = compute_positions_mm(study)
    if part == "pz":
        tumour_mask = study.pz.resample_array(study.adc.grid)
    else:
        along = points @ (0.6, 0.6, 0.5)
        tumour_mask = gland & (along <= np.quantile(along[gland], part))
    result = detect(insert_tumour(study, tumour_mask, adc))
    # A thin peripheral zone blurs into its surroundings, so it scores lower than a bulky tumour.
    assert result.patient_score >= result.lesions[0].score > (0.5 if part == "pz" else 0.7)
    assert result.risk_group == result.lesions[0].risk_group == "high"
    labels = Volume(result.maps.labels > 0, result.maps.grid).resample_array(study.adc.grid)
    assert compute_dice(labels, tumour_mask) > (0.6 if part == "pz" else 0.7)


@pytest.mark.parametrize("direction", [(-1, 0, 0), (0.7, 0, 0.7)])
def test_a_shadow_over_half_a_healthy_gland_is_flagged_and_makes_no_cancer(patient, direction):
    study = patient("healthy")
    result = detect(add_shadow(study, direction))
    assert result.patient_score < detect_unaltered(study).patient_score + 0.1
    assert has_flag(result, "uneven")


def test_an_endorectal_coil_makes_no_cancer_and_hides_none(patient):
    def detect_with_coil(study):
        points, gland = compute_positions_mm(study)
        distance_mm = np.hypot(points[..., 0], points[..., 1] - points[gland][:, 1].max() - 12)
        gain = 1 + 3 * np.exp(-np.maximum(distance_mm - 12, 0) / 14)
        return detect(replace_arrays(study, high_b=study.high_b.array * gain))

    healthy, cancer = patient("healthy"), patient("cancer")
    assert detect_with_coil(healthy).patient_score < detect_unaltered(healthy).patient_score + 0.1
    assert detect_with_coil(cancer).drawn_lesions[0].findings


def test_the_stated_b_value_changes_no_score_and_a_wrong_one_is_flagged(patient):
    study = patient("cancer")
    unstated, wrong = (detect(replace(study, high_b_value=b)) for b in (None, 2500))
    for result in (unstated, wrong):
        assert result.lesions[0].score == pytest.approx(
            detect_unaltered(study).lesions[0].score, abs=0.02
        )
    assert has_flag(wrong, "said to have b = 2500")
    assert unstated.flags == ()


@pytest.mark.parametrize("shift_mm", [(2.5, 0, 0), (0, -3, 3), (-4, 3, 0)])
def test_shifted_diffusion_gives_the_same_lesions_and_scores(patient, shift_mm):
    study = patient("cancer")
    shifted = {name: translate_volume(getattr(study, name), shift_mm) for name in ("adc", "high_b")}
    scores, expected = (
        [lesion.score for lesion in result.lesions]
        for result in (detect(replace(study, **shifted)), detect_unaltered(study))
    )
    assert scores == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("degrade", "text"),
    [(remove_tumour_adc, "ADC is missing"), (remove_tumour_side, "no diffusion")],
)
def test_missing_diffusion_is_flagged_and_not_assessed(patient, degrade, text):
    result = detect(degrade(patient("cancer")))
    assert has_flag(result, text)
    assert result.drawn_lesions[0].assessed_share < 0.7


def test_exponential_adc_raises(patient):
    with pytest.raises(InputError, match="exponential ADC"):
        detect(convert_to_exponential_adc(patient("cancer")))


def test_a_t2_that_lacks_part_of_the_gland_is_flagged_and_gives_no_psa_density():
    whole = create_synthetic_study("healthy")
    box = np.s_[7:19, 0:88, 0:88]
    cut = {name: getattr(whole, name).crop(box) for name in ("t2", "gland")}
    result = detect(load_study(**cut, adc=whole.adc, high_b=whole.high_b, psa=8))
    assert has_flag(result, "cut off")
    assert "whole gland" not in result.assessed
    assert result.study.psa_density is None


@pytest.mark.parametrize("model", READ_DIFFUSION)
def test_the_other_methods_have_the_same_guards(model):
    def run_model(study):
        return detect(study, model=BUNDLED_MODEL_PATHS[model])

    study = create_synthetic_study("cancer")
    assert has_flag(run_model(add_shadow(remove_tumour_adc(study), (0, 0, 1))), "uneven")
    degraded = run_model(replace(remove_tumour_adc(study), high_b_value=2500))
    assert has_flag(degraded, "ADC is missing")
    assert has_flag(degraded, "said to have")
    assert has_flag(run_model(remove_tumour_side(study)), "no diffusion")
    with pytest.raises(InputError, match="exponential ADC"):
        run_model(convert_to_exponential_adc(study))


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.stem)
def test_the_fixes_reach_models_of_the_first_release(path):
    study, model = create_synthetic_study("healthy"), load_model(path)
    clean, dark, full = (
        detect(one, model=model)
        for one in (
            study,
            add_shadow(study, (1, 0, 0)),
            insert_tumour(study, compute_positions_mm(study)[1], 750),
        )
    )
    assert dark.patient_score < clean.patient_score + 0.1
    if not model.fit.grown:  # that one learned its cancers from the T2
        assert full.patient_score > 0.7


def test_a_drawn_lesion_is_scored_as_a_found_one_and_never_above_its_patient():
    study = create_synthetic_study("cancer")
    found = detect_unaltered(study)
    assert found.drawn_lesions[0].score == pytest.approx(found.lesions[0].score)
    healthy = ndimage.binary_erosion(study.gland.array > study.lesion.array, np.ones((3, 9, 9)))
    elsewhere = load_study(
        **{name: getattr(study, name) for name in ("t2", "adc", "high_b", "gland", "pz")},
        lesion=Volume(healthy, study.gland.grid),
    )
    assert (
        max(lesion.score for lesion in detect(elsewhere).drawn_lesions) < 0.15 < found.patient_score
    )
