from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.special import logit

from prostate_cad import InputError, detect
from prostate_cad.phantom import phantom
from prostate_cad.volume import Grid, Volume, compute_dice
from support.studies import (
    assert_results_match,
    create_clean_study,
    get_study_inputs,
    run_detection,
    scale_volume,
)


def compute_found_fraction(result, lesion):
    return (result.labels.array[lesion.array] > 0).mean()


def test_a_tumour_is_found_measured_and_explained():
    (lesion,) = detect(create_clean_study()).lesions
    assert lesion.centroid_lps_mm == pytest.approx((11, 10, 0), abs=1.5)
    assert (lesion.zone, lesion.sectors[0].split()[:2]) == ("PZ", ["left", "mid"])
    assert 14 <= lesion.diameter_mm <= 19
    assert lesion.adc_p10 == pytest.approx(720, abs=80)
    assert lesion.rest_adc_median == pytest.approx(1450, abs=150)
    assert lesion.reasons[0].lesion_value > 1.8 * lesion.reasons[0].rest_value


def test_a_healthy_gland_has_no_finding():
    result = detect(phantom(3, cancer=False, field_mm=88))
    assert result.lesions == result.flags == ()
    assert result.patient_score < 0.25


def test_a_tumour_that_fills_half_the_gland_is_found_in_full():
    study = phantom(field_mm=88, lesion_radius_mm=100, lesion_centre_mm=(99, 0, 0))
    assert study.lesion.volume_ml > 0.5 * study.gland.volume_ml
    result = detect(study)
    assert compute_found_fraction(result, study.lesion) > 0.95
    assert compute_dice(result.labels.array == 1, study.lesion.array) > 0.75


def test_finding_extends_beyond_a_tight_gland_mask():
    study = create_clean_study()
    depth = ndimage.distance_transform_edt(study.gland.array, study.gland.grid.spacing_mm)
    tight = Volume(depth > 3.5, study.gland.grid)
    outside = Volume(study.lesion.array > tight.array, tight.grid)
    assert outside.array.sum() > 0.2 * study.lesion.array.sum()
    result = run_detection(**get_study_inputs(study, gland=tight, pz=None))
    assert compute_found_fraction(result, study.lesion) > 0.65
    # Only part of it: what lies over 1.6 mm behind the mask is taken for rectal wall.
    assert compute_found_fraction(result, outside) > 0.25


@pytest.mark.parametrize("b_value", [800, 2000])
def test_any_high_b_gives_the_same_map(b_value):
    study = create_clean_study()
    signal = study.high_b.array * np.exp((1400 - b_value) * study.adc.array / 1e6)
    other = get_study_inputs(study, high_b=Volume(signal, study.high_b.grid), high_b_value=b_value)
    assert_results_match(run_detection(**get_study_inputs(study)), run_detection(**other))


def test_operating_points_are_ordered_and_psa_moves_scores_but_no_mask():
    points = [
        detect(create_clean_study(), operating_point=p)
        for p in ("sensitive", "balanced", "specific")
    ]
    assert points[0].maps.binary.sum() > points[1].maps.binary.sum() > points[2].maps.binary.sum()
    low, high = (detect(replace(create_clean_study(), psa=psa)) for psa in (2, 30))
    assert low.patient_score < high.patient_score - 0.2
    assert low.lesions[0].score < high.lesions[0].score - 0.2
    assert all(one.patient_score >= one.lesions[0].score for one in (low, high))
    np.testing.assert_array_equal(low.maps.labels, high.maps.labels)


def test_poor_diffusion_is_flagged_and_unusable_diffusion_raises():
    study, rng = create_clean_study(), np.random.default_rng(0)
    grid = study.high_b.grid
    noisy = Volume(np.hypot(study.high_b.array + rng.normal(0, 12, grid.shape), 3), grid)
    result = run_detection(**get_study_inputs(study, high_b=noisy))
    assert any("low against its noise" in flag for flag in result.flags)
    assert result.warnings[0] == result.flags[0]
    coarse = Grid.create_axial((10, 22, 22), (6, 4, 4), (-42, -42, -27))
    result = run_detection(
        **get_study_inputs(
            study, adc=study.adc.resample_to(coarse), high_b=study.high_b.resample_to(coarse)
        )
    )
    assert any("coarser" in flag for flag in result.flags)
    holes = Volume(study.adc.array * (rng.random(grid.shape) < 0.15), grid)
    with pytest.raises(InputError, match="noise or holes"):
        run_detection(**get_study_inputs(study, adc=holes))


@pytest.mark.parametrize("factor", [0.7, 1.7])
@pytest.mark.parametrize("variant", ["t2-adc", "t2-dwi"])
def test_adc_scale_changes_no_score_and_adc_is_reported_as_measured(variant, factor):
    study = replace(create_clean_study(), dwi=None)
    before, after = (
        detect(replace(study, adc=scale_volume(study.adc, f)), f"fusion:{variant}")
        for f in (1, factor)
    )
    assert after.patient_score == pytest.approx(before.patient_score, abs=0.03)
    assert after.lesions[0].adc_median == pytest.approx(factor * before.lesions[0].adc_median, 0.05)
    assert after.flags == ()


def test_t2_and_adc_alone_select_their_own_model():
    result = detect(replace(create_clean_study(), high_b=None, high_b_value=None, dwi=None))
    assert result.model.name == "fusion.t2-adc"
    assert result.drawn_lesions[0].findings == (1,)


def test_risk_groups_carry_their_observed_cancer_rate():
    cancer, healthy = detect(create_clean_study()), detect(phantom(3, cancer=False, field_mm=88))
    assert [each.risk_group for each in (cancer, *cancer.lesions, healthy)] == [
        "high",
        "high",
        "low",
    ]
    assert healthy.risk_group_cancer_rate < 0.1 < 0.5 < cancer.risk_group_cancer_rate
    assert detect(create_clean_study(), "baseline").risk_group is None


def test_clinical_reasons_account_for_the_whole_change_from_the_image_score():
    result = detect(replace(create_clean_study(), psa=2.0))
    terms = {reason.feature: reason.log_odds for reason in result.reasons}
    assert terms.keys() == {"psa_density", "gland_volume_ml", "age"} and terms["psa_density"] < 0
    change = logit(result.patient_score) - logit(result.image_score)
    assert sum(terms.values()) == pytest.approx(change)
    assert set(result.reasons) < set(result.lesions[0].reasons)


def test_restricted_rectal_wall_is_no_finding():
    study = replace(phantom(0, cancer=False, field_mm=88), dwi=None)
    grid = study.adc.grid
    x, y, z = np.moveaxis(grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1)), -1, 0)
    wall = (np.abs(x) < 9) & (y > 21.5) & (y < 28) & (np.abs(z) < 9)
    images = {
        name: Volume(np.where(wall, np.float32(value), getattr(study, name).array), grid)
        for name, value in (("adc", 700), ("high_b", 45))
    }
    result = detect(replace(study, **images))
    assert not result.region.resample_array(grid)[wall].any()
    assert result.lesions == ()


@pytest.mark.parametrize("psa", [0, 0.1])
def test_suppressed_psa_does_not_lower_the_score(psa):
    unknown, suppressed = (detect(replace(create_clean_study(), psa=v)) for v in (None, psa))
    assert suppressed.patient_score == unknown.patient_score
    assert len(suppressed.lesions) == len(unknown.lesions) > 0
    assert any("undetectable" in warning for warning in suppressed.warnings)
