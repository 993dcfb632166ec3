from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from prostate_cad.lesions import measure
from prostate_cad.study import Study
from prostate_cad.volume import Grid, Volume

GRID = Grid.create_axial((19, 140, 140), (3, 0.5, 0.5), (-35, -35, -27))
POINTS = GRID.to_lps(np.moveaxis(np.indices(GRID.shape), 0, -1))


def create_ellipsoid(centre, radii, rotation=None):
    offsets = POINTS - centre if rotation is None else (POINTS - centre) @ rotation.as_matrix()
    return Volume(np.linalg.norm(offsets / radii, axis=-1) <= 1, GRID)


def test_size_and_position():
    lesion = create_ellipsoid((5, -3, 3), 8)
    assert measure.measure_axial_diameter_mm(lesion) == pytest.approx(16, abs=0.6)
    assert measure.compute_centroid_lps_mm(lesion) == pytest.approx((5, -3, 3))
    assert measure.compute_target_lps_mm(lesion) == pytest.approx((5, -3, 3))


def test_the_largest_dimension_is_the_long_axis_however_it_lies():
    rng, errors = np.random.default_rng(1), []
    for _ in range(25):
        radii = rng.uniform(4, 12, 3)
        lesion = create_ellipsoid(rng.uniform(-3, 3, 3), radii, Rotation.random(random_state=rng))
        errors.append(measure.measure_largest_dimension_mm(lesion) - 2 * radii.max())
    assert abs(np.mean(errors)) < 0.5
    assert np.abs(errors).max() < 1.5  # half a slice


def test_a_lesion_along_the_slices_is_longer_than_its_axial_diameter():
    lesion = create_ellipsoid((0, 0, 1), (4, 4, 12))
    assert measure.measure_axial_diameter_mm(lesion) == pytest.approx(8, abs=0.6)
    assert measure.measure_largest_dimension_mm(lesion) == pytest.approx(24, abs=1.5)


def test_the_target_of_a_crescent_lies_inside_it():
    crescent = Volume(
        create_ellipsoid((0, 0, 0), 20).array & ~create_ellipsoid((0, -6, 0), 21).array, GRID
    )

    def contains_point(point):
        return crescent.array[tuple(np.rint(GRID.to_index(point)).astype(int))]

    assert not contains_point(measure.compute_centroid_lps_mm(crescent))
    assert contains_point(measure.compute_target_lps_mm(crescent))


def test_the_glands_three_dimensions():
    dimensions = measure.measure_gland_dimensions_mm(create_ellipsoid((2, 1, 1.5), (25, 17, 21)))
    assert dimensions == pytest.approx((50, 34, 42), abs=0.6)


@pytest.mark.parametrize("degrees", [0, 20, 45])
def test_capsule_contact_is_the_arc_within_the_lesion(degrees):
    centre = 22 * np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), 0])
    arc_mm = 4 * 22 * np.arcsin((8 + 1) / (2 * 22))
    gland = create_ellipsoid((0, 0, 0), 22)
    contact_mm = measure.measure_capsule_contact_mm(
        create_ellipsoid(centre, 8).crop_to_foreground(), gland
    )
    assert contact_mm == pytest.approx(arc_mm, abs=1.2)
    assert measure.measure_capsule_contact_mm(create_ellipsoid(centre / 3, 6), gland) == 0


def test_drawn_lesions_are_measured_whole_and_scored_only_where_assessed():
    assessed, unassessed, other = (
        create_ellipsoid(at, 5).array for at in ((15, 0, 0), (-15, 0, 0), (15, 15, 0))
    )
    adc = Volume(np.select([assessed, unassessed, other], [700.0, 900.0, 100.0], 1500.0), GRID)
    adc.array[9, 70, 95:105] = 0  # not measured
    study = Study(
        GRID,
        t2=adc,
        gland=create_ellipsoid((0, 0, 0), 28),
        lesion=Volume(assessed | unassessed, GRID),
    )
    binary = assessed | other
    context = measure.MeasurementContext(
        study, Volume(0.7 * binary, GRID), binary, POINTS[..., 0] > 0, other + 2 * assessed, adc
    )
    right, left = (
        measure.measure_lesion(m, context) for *_, m in measure.extract_drawn_lesions(study)
    )
    assert (left.mean_probability, left.dice, left.assessed_share) == pytest.approx((0.7, 1, 1))
    assert (left.findings, left.adc_p10, left.rest_adc_median) == ((2,), 700, 1500)
    assert (right.mean_probability, right.dice, right.assessed_share) == (None, None, 0)
    assert (right.findings, right.adc_median, right.volume_ml) == ((), 900, left.volume_ml)
    assert (
        measure.measure_lesion(Volume(assessed, GRID), replace(context, adc=None)).adc_median
        is None
    )
