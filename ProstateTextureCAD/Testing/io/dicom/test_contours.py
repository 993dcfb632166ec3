"""RT Structure Sets as masks."""

import numpy as np
import pytest
from pydicom import FileMetaDataset, dcmread
from pydicom.uid import ImplicitVRLittleEndian, RTStructureSetStorage

from prostate_cad import InputError, load_study
from prostate_cad.io.segments import list_segments
from prostate_cad.volume import Grid, compute_dice
from support.dicom import (
    IDENTITY,
    T2,
    build_slices,
    create_dataset,
    create_noise_volume,
    write_series,
)
from support.studies import create_clean_study


def create_circle(centre, radius, axes):
    angles = np.linspace(0, 2 * np.pi, 90, endpoint=False)
    return centre + radius * np.stack([np.cos(angles), np.sin(angles)], axis=1) @ axes.T


def write_structure_set(directory, **structures):
    dataset = create_dataset(**IDENTITY, Modality="RTSTRUCT", SOPClassUID=RTStructureSetStorage)
    dataset.SOPInstanceUID, dataset.file_meta = "2.25.9", FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    numbered = list(enumerate(structures.items(), 1))
    dataset.StructureSetROISequence = [
        create_dataset(ROINumber=n, ROIName=name) for n, (name, _) in numbered
    ]
    dataset.ROIContourSequence = [
        create_dataset(
            ReferencedROINumber=number,
            ContourSequence=[
                create_dataset(
                    ContourGeometricType="CLOSED_PLANAR", ContourData=c.round(4).ravel().tolist()
                )
                for c in contours
            ],
        )
        for number, (_, contours) in numbered
    ]
    dataset.RTROIObservationsSequence = [create_dataset(ReferencedROINumber=n) for n, _ in numbered]
    return write_series(directory, [dataset])[0]


def test_rasterises_oblique_contours_with_holes(tmp_path):
    grid = create_noise_volume(shape=(5, 40, 40)).grid
    centres = grid.to_lps([(index, 20.3, 19.6) for index in (1, 2, 3)])
    rings = [
        create_circle(c, radius, grid.directions[:, 1:]) for c in centres for radius in (9.1, 4.1)
    ]
    ring, unused = list_segments(
        write_structure_set(tmp_path, Ring=rings, Unused=[]), image_grid=grid
    )

    slices, rows, columns = np.indices(grid.shape)
    radii = np.hypot((rows - 20.3) * 0.7, (columns - 19.6) * 0.9)
    expected = (radii < 9.1) & (radii > 4.1) & (abs(slices - 2) <= 1)
    is_clear = (abs(radii - 9.1) > 0.01) & (abs(radii - 4.1) > 0.01)
    assert np.array_equal(ring.get_mask().resample_array(grid)[is_clear], expected[is_clear])
    assert (ring.name, unused.get_mask().array.any()) == ("Ring", False)


@pytest.mark.parametrize(
    ("step_mm", "degrees", "tolerance"), [(2, (15, 5, 0), 0.04), (6, (0, 0, 0), 0.12)]
)
def test_rasterises_sphere_contoured_on_other_planes(tmp_path, step_mm, degrees, tolerance):
    t2 = create_clean_study().t2
    centre = t2.grid.to_lps(np.array(t2.grid.shape) // 2)
    planes: Grid = create_noise_volume(degrees=degrees).grid
    heights = np.arange(-18, 19, step_mm)
    sphere = [
        create_circle(
            centre + h * planes.directions[:, 0], (20**2 - h**2) ** 0.5, planes.directions[:, 1:]
        )
        for h in heights
    ]
    study = load_study(t2=t2, gland=write_structure_set(tmp_path, Prostate=sphere))
    assert study.gland_volume_ml == pytest.approx(4 / 3 * np.pi * 2**3, rel=tolerance)
    assert np.allclose(t2.grid.to_lps(np.argwhere(study.gland.array).mean(0)), centre, atol=0.5)


def test_rejects_truncated_structure_set(tmp_path):
    path = write_structure_set(
        tmp_path, Prostate=[create_circle((0, 0, z), 9, np.eye(3)[:, :2]) for z in (0, 3)]
    )
    content = path.read_bytes()
    for fraction in (0.3, 0.6, 0.9):
        path.write_bytes(content[: int(fraction * len(content))])
        with pytest.raises(InputError, match="cut short"):
            list_segments(path)


def test_merges_structures_with_different_extents(tmp_path):
    t2 = create_clean_study().t2
    axes, centres = t2.grid.directions[:, 1:], t2.grid.to_lps([(z, 80, 80) for z in range(3, 9)])
    rings = {
        "A": [create_circle(c, 5, axes) for c in centres[:2]],
        "B": [create_circle(c, 9, axes) for c in centres[2:]],
    }
    study = load_study(t2=t2, gland=f"{write_structure_set(tmp_path, **rings)}:A,B")
    expected_ml = np.pi * (2 * 5**2 + 4 * 9**2) * t2.grid.spacing_mm[0] / 1000
    assert study.gland_volume_ml == pytest.approx(expected_ml, rel=0.03)


def load_gland(directory, **structures):
    path = write_structure_set(directory, **structures)
    return load_study(t2=create_clean_study().t2, gland=path).gland


def create_sphere_contours(heights_mm, axes=(0, 1, 2)):
    """Contour a sphere of radius 20 mm at the origin, in planes normal to the last of `axes`."""
    *in_plane, normal = np.eye(3)[list(axes)]
    return [
        create_circle(h * normal, (400 - h**2) ** 0.5, np.transpose(in_plane)) for h in heights_mm
    ]


@pytest.mark.parametrize(
    "heights_mm",
    [
        [*np.arange(-18.5, 0, 3), *np.arange(1, 20, 1.5)],
        [-18, -15, -12, -6, 0, 3, 12, 15, 18],
        [-19, -17.3, -12.1, -8, -3.3, 1.2, 2.1, 7.7, 11, 15.9, 19],
    ],
    ids=["two spacings", "skipped slices", "irregular"],
)
@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 2, 0)], ids=["axial", "sagittal"])
def test_interpolates_unevenly_spaced_contours(tmp_path, heights_mm, axes):
    gland = load_gland(tmp_path, Prostate=create_sphere_contours(heights_mm, axes))
    positions = gland.grid.to_lps(np.moveaxis(np.indices(gland.grid.shape), 0, -1))
    assert compute_dice(gland.array, np.linalg.norm(positions, axis=-1) < 20) > 0.97


def test_ignores_duplicate_contours_and_other_structures(tmp_path):
    contours = create_sphere_contours(np.arange(-18, 19, 3))
    expected = load_gland(tmp_path, Prostate=contours).array
    duplicates = [
        contours[4],
        contours[5][::-1],
        np.roll(contours[6], 7, axis=0),
        contours[4] + 0.01,
    ]
    skewed = create_sphere_contours([0, 2], (1, 2, 0)) + create_sphere_contours([0.7])
    for structures in ({"Prostate": contours + duplicates}, {"Prostate": contours, "CTV": skewed}):
        assert compute_dice(load_gland(tmp_path, **structures).array, expected) > 0.9999


def test_does_not_join_distant_contours(tmp_path):
    grid = create_clean_study().t2.grid
    contours = [create_circle((0, 0, z), 5, np.eye(3)[:, :2]) for z in (-15, -12, 9)]
    (segment,) = list_segments(write_structure_set(tmp_path, Lesion=contours), image_grid=grid)
    assert np.flatnonzero(segment.get_mask().resample_array(grid).any(axis=(1, 2))).tolist() == [
        4,
        5,
        12,
    ]


@pytest.mark.parametrize("location", ["roi", "sequence"])
def test_rejects_structure_in_other_frame_of_reference(tmp_path, location):
    write_series(tmp_path / "t2", build_slices(create_clean_study().t2, 4, **T2))
    path = write_structure_set(tmp_path, Prostate=create_sphere_contours([-3, 0, 3]))
    assert load_study(dicom=tmp_path / "t2", gland=path).gland
    dataset = dcmread(path)
    if location == "roi":
        dataset.StructureSetROISequence[0].ReferencedFrameOfReferenceUID = "2.25.77"
    else:
        dataset.ReferencedFrameOfReferenceSequence = [create_dataset(FrameOfReferenceUID="2.25.77")]
    dataset.save_as(path)
    with pytest.raises(InputError, match="another frame of reference"):
        load_study(dicom=tmp_path / "t2", gland=path)
