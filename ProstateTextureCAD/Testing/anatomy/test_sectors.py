import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from prostate_cad.anatomy.sectors import (
    PROSTATE_SECTORS,
    SECTORS,
    SectorMap,
    find_lesion_sectors,
    get_sector_zone,
)
from prostate_cad.volume import Grid, Volume
from support.studies import ORIENTATIONS, reorder_axes

GRID = Grid.create_axial((21, 72, 72), (3, 1, 1), (-35.5, -35.5, -30))


def create_ellipsoid(grid, centre_lps, radii):
    lps = grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1))
    return Volume((((lps - centre_lps) / radii) ** 2).sum(axis=-1) < 1, grid)


def create_anatomy(grid=GRID):
    gland = create_ellipsoid(grid, (0, 0, 0), (26, 20, 23))
    return gland, Volume(gland.array > create_ellipsoid(grid, (0, -5, 3), (18, 17, 26)).array, grid)


@pytest.mark.parametrize(
    ("centre_lps", "name"),
    [
        ((18, 9, 0), "left mid PZpl"),
        ((-18, 9, 0), "right mid PZpl"),
        ((5, 16, 0), "left mid PZpm"),
        ((-22, -5, 0), "right mid PZa"),
        ((9, -6, 0), "left mid TZa"),
        ((-8, 5, 0), "right mid TZp"),
        ((4, -17, 0), "left mid AFS"),
        ((-4, 8, 12), "right base CZ"),
        ((4, 12, -12), "left apex PZpm"),
    ],
)
def test_a_small_lesion_lies_in_its_sector(centre_lps, name):
    assert find_lesion_sectors(create_ellipsoid(GRID, centre_lps, 2.5), *create_anatomy()) == (
        name,
    )


def test_38_of_41_sectors_partition_the_gland():
    gland, pz = create_anatomy()
    labels = SectorMap.from_masks(gland, pz).labels
    assert (len(set(PROSTATE_SECTORS)), len(set(SECTORS))) == (38, 41)
    assert set(np.unique(labels.array)) == set(range(39))
    assert np.array_equal(labels.resample_array(GRID, nearest=True) > 0, gland.array)


def test_sides_are_the_patients_in_every_storage_order():
    masks = (create_ellipsoid(GRID, (15, 8, -11), 4), *create_anatomy())
    expected = find_lesion_sectors(*masks)
    assert expected[0] == "left apex PZpl"
    for orientation in ORIENTATIONS:
        assert (
            find_lesion_sectors(*(reorder_axes(mask, *orientation) for mask in masks)) == expected
        )


@pytest.mark.parametrize("degrees", [(30, 0, 0), (-25, 0, 0), (0, 15, 0), (0, 0, -20), (20, 8, 12)])
@pytest.mark.parametrize(("x", "side"), [(14, "left"), (-14, "right")])
def test_sides_are_the_patients_on_oblique_slices(degrees, x, side):
    rotation = np.eye(4)
    rotation[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    grid = GRID.apply_transform(rotation)
    sectors = find_lesion_sectors(create_ellipsoid(grid, (x, 12, 0), 4), *create_anatomy(grid))
    assert {name.split()[0] for name in sectors} == {side}
    assert sectors[0].split()[2].startswith("PZp")


def test_a_lesion_across_the_midline_lists_its_larger_side_first():
    assert find_lesion_sectors(create_ellipsoid(GRID, (-1.5, 16, 0), 4), *create_anatomy()) == (
        "right mid PZpm",
        "left mid PZpm",
    )


def test_a_tumour_that_fills_one_side_lists_all_of_it():
    gland, pz = create_anatomy()
    half = Volume(gland.array & (np.arange(72) >= 36), GRID)
    assert set(find_lesion_sectors(half, gland, pz)) == {
        name for name in PROSTATE_SECTORS if "left" in name
    }


def test_a_lesion_adjacent_to_the_gland_takes_the_nearest_sector():
    assert find_lesion_sectors(create_ellipsoid(GRID, (-24, 19, 0), 3), *create_anatomy()) == (
        "right mid PZpl",
    )


def test_a_lesion_may_be_on_its_own_grid():
    coarse = Grid.create_axial((9, 20, 20), (4, 2, 2), (0, -10, -16))
    assert find_lesion_sectors(create_ellipsoid(coarse, (18, 9, 0), 3), *create_anatomy()) == (
        "left mid PZpl",
    )


def test_no_lesion_or_no_gland_gives_no_sectors():
    gland, pz = create_anatomy()
    assert find_lesion_sectors(Volume(np.zeros(GRID.shape, bool), GRID), gland, pz) == ()
    assert find_lesion_sectors(pz, None, pz) == ()


def test_one_slice_is_the_mid_gland():
    grid = Grid.create_axial((1, 72, 72), (3, 1, 1), (-35.5, -35.5, 0))
    assert find_lesion_sectors(create_ellipsoid(grid, (18, 9, 0), 3), *create_anatomy(grid)) == (
        "left mid PZpl",
    )


@pytest.mark.parametrize(
    ("centre_lps", "expected"),
    [
        ((14, 18, 30), ("left seminal vesicle",)),
        ((-14, 18, 30), ("right seminal vesicle",)),
        ((0, 0, -30), ("membranous urethra",)),
        ((-60, -5, 0), ()),  # obturator muscle
        ((0, 32, 0), ()),  # rectum
        ((0, -16, 33), ()),  # bladder
        ((10, 20, 66), ()),
    ],
)
def test_a_lesion_away_from_the_gland_has_no_prostate_sector(centre_lps, expected):
    grid = Grid.create_axial((41, 72, 140), (3, 1, 1), (-69.5, -35.5, -45))
    lesion = create_ellipsoid(grid, centre_lps, 3)
    gland, pz = create_anatomy(grid)
    sector_map = SectorMap.from_masks(gland, pz)
    assert sector_map.find_sectors(lesion) == expected
    assert (sector_map.find_zone(lesion), sector_map.get_zone_fractions(lesion)) == (None, {})
    distances = ndimage.distance_transform_edt(~gland.array, grid.spacing_mm)
    assert sector_map.measure_distance_mm(lesion) == pytest.approx(distances[lesion.array].min())


def test_a_seminal_vesicle_is_listed_only_beyond_the_masks_error():
    gland, pz = create_anatomy()
    assert find_lesion_sectors(create_ellipsoid(GRID, (8, 9, 18), 3.5), gland, pz)[-1] in (
        PROSTATE_SECTORS
    )
    sectors = find_lesion_sectors(create_ellipsoid(GRID, (8, 11, 21), 8), gland, pz)
    assert sectors[0].startswith("left base")
    assert sectors[-1] == "left seminal vesicle"


@pytest.mark.parametrize(
    ("sector", "zone"),
    [
        ("left mid PZpl", "PZ"),
        ("right apex TZa", "TZ"),
        ("left base CZ", "CZ"),
        ("right mid AFS", "AFS"),
        ("left seminal vesicle", None),
        ("membranous urethra", None),
    ],
)
def test_sector_zone(sector, zone):
    assert get_sector_zone(sector) == zone


def test_first_sector_is_in_the_largest_or_the_requested_zone():
    sector_map, rng = SectorMap.from_masks(*create_anatomy()), np.random.default_rng(0)
    for _ in range(15):
        lesion = create_ellipsoid(GRID, rng.uniform(-13, 13, 3), rng.uniform(3, 12))
        fractions = sector_map.get_zone_fractions(lesion)
        assert sum(fractions.values()) == pytest.approx(1)
        assert sector_map.find_zone(lesion) == max(fractions, key=fractions.get)
        for zone in fractions:
            assert get_sector_zone(sector_map.find_sectors(lesion, zone)[0]) == zone
