import highdicom as hd
import numpy as np
import pytest
from pydicom import examples
from pydicom.sr.codedict import codes
from pydicom.uid import UltrasoundImageStorage

from prostate_cad.common.errors import InputError
from prostate_cad.io import dicom
from prostate_cad.loading import load_study
from prostate_cad.volume import Volume
from support.dicom import T2, build_slices, create_dataset, create_noise_volume, write_series

LABELS = ["Prostate", "Zone périphérique 外周"]


def build_segmentation(source, masks, kind):
    descriptions = [
        hd.seg.SegmentDescription(number, label, codes.SCT.Organ, codes.SCT.Prostate, "MANUAL")
        for number, label in enumerate(LABELS, 1)
    ]
    pixels = np.stack(masks, axis=-1)
    pixels = (
        np.where(pixels, 0.8, 0.2 * pixels.any(axis=(1, 2), keepdims=True))
        if kind == "FRACTIONAL"
        else pixels
    )
    segments = hd.seg.Segmentation(
        source, pixels, kind, descriptions, hd.UID(), 90, hd.UID(), 1, "a", "b", "c", "d"
    )
    segments.SpecificCharacterSet = "ISO_IR 192"
    return segments


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
@pytest.mark.parametrize("slice_indices", [[2, 3, 9], [4, 8], [5]])
def test_reads_seg_with_omitted_empty_frames(tmp_path, kind, slice_indices):
    volume = create_noise_volume()
    masks = [volume.array < 900, volume.array > (3000 if kind == "LABELMAP" else 500)]
    masks = [mask & np.isin(np.arange(14), slice_indices)[:, None, None] for mask in masks]
    build_segmentation(build_slices(volume, 4, **T2), masks, kind).save_as(tmp_path / "seg.dcm")

    actual = dicom.read_segments(tmp_path / "seg.dcm")

    assert [entry[:2] for entry in actual] == [(LABELS[0], 1), (LABELS[1], 2)]
    for (*_, get_mask), expected in zip(actual, masks, strict=True):
        mask = get_mask()
        np.testing.assert_array_equal(mask.resample_array(volume.grid), expected)
        assert mask.volume_ml == pytest.approx(Volume(expected, volume.grid).volume_ml, 1e-4)


@pytest.mark.parametrize("values", [[1], [100], [255], [40, 90]], ids=str)
def test_reads_fractional_seg_below_its_maximum(tmp_path, values):
    volume = create_noise_volume()
    masks = [volume.array < 900, volume.array > 3000]
    dataset = build_segmentation(build_slices(volume, 4, **T2), masks, "FRACTIONAL")
    pixels = dataset.pixel_array
    dataset.PixelData = ((pixels > 127) * np.resize(values, pixels.shape)).astype("u1").tobytes()
    dataset.save_as(tmp_path / "seg.dcm")
    get_mask = dicom.read_segments(tmp_path / "seg.dcm")[0][2]
    if len(values) == 1:
        np.testing.assert_array_equal(get_mask().resample_array(volume.grid), masks[0])
    else:
        with pytest.raises(InputError, match="peaks at 90 of 255"):
            get_mask()


def test_real_seg_matches_highdicom(data):
    directory = data / "dicom/QIN-PROSTATE-001"
    actual = dicom.read_segments(directory / "seg/1-1.dcm", sorted((directory / "ADC").iterdir()))
    expected = hd.seg.segread(directory / "seg/1-1.dcm").get_volume()

    assert [name for name, *_ in actual] == [
        *("Normal", "Peripheral zone of the prostate", "Lesion", "Prostate")
    ]
    for index, (*_, get_mask) in enumerate(actual):
        mask = get_mask()
        expected_lps_mm = expected.map_indices_to_reference(np.argwhere(expected.array[..., index]))
        assert len(expected_lps_mm) == mask.array.sum() > 0
        assert mask.array[tuple(np.rint(mask.grid.to_index(expected_lps_mm)).astype(int).T)].all()


def test_rejects_foreign_or_truncated_seg(tmp_path):
    volume, path = create_noise_volume(), tmp_path / "seg.dcm"
    t2_files = write_series(tmp_path / "t2", build_slices(volume, 4, **T2))
    other_study = {"StudyInstanceUID": "2.25.1", "FrameOfReferenceUID": "2.25.2"}
    for other, message in (
        ({"PatientID": "B"}, "another patient"),
        (other_study, "another study"),
        ({"FrameOfReferenceUID": "2.25.2"}, "another frame of reference"),
    ):
        source = build_slices(volume, 4, **T2, **other)
        build_segmentation(source, [volume.array > 9] * 2, "BINARY").save_as(path)
        with pytest.raises(InputError, match=message):
            load_study(dicom=tmp_path / "t2", gland=path)
    with pytest.raises(InputError, match="not a DICOM SEG"):
        dicom.read_segments(t2_files[0])
    original = path.read_bytes()
    for length in (300, len(original) // 2, len(original) - 50):
        path.write_bytes(original[:length])
        with pytest.raises(InputError, match=r"seg\.dcm is damaged"):
            dicom.read_segments(path)


def build_region(delta_cm=(0.02, 0.03), data_type=1, box=(0, 0, 9, 11)):
    corners = (f"RegionLocation{name}" for name in ("MinY0", "MinX0", "MaxY1", "MaxX1"))
    return create_dataset(
        RegionSpatialFormat=1 if data_type == 1 else 3,
        RegionDataType=data_type,
        PhysicalUnitsXDirection=3,
        PhysicalUnitsYDirection=3,
        PhysicalDeltaY=delta_cm[0],
        PhysicalDeltaX=delta_cm[1],
        **dict(zip(corners, box, strict=True)),
    )


def write_ultrasound(directory, grey, *regions, is_rgb=False):
    volume = create_noise_volume(shape=(1, 10, 12))
    (dataset,) = build_slices(volume, 1, SOPClassUID=UltrasoundImageStorage, Modality="US")
    del dataset.PixelSpacing
    dataset.SequenceOfUltrasoundRegions = list(regions)
    pixels = np.stack([grey] * 3, axis=-1) if is_rgb else grey
    dataset.set_pixel_data(pixels, "RGB" if is_rgb else "MONOCHROME2", 8)
    return write_series(directory, [dataset])[0]


GREY = np.random.default_rng(0).integers(1, 256, (10, 12), np.uint8)


@pytest.mark.parametrize("is_rgb", [False, True])
def test_reads_pixel_size_from_tissue_region(tmp_path, is_rgb):
    path = write_ultrasound(
        tmp_path, GREY, build_region((0.5, 0.004), data_type=3), build_region(), is_rgb=is_rgb
    )
    image = load_study(ultrasound=path).ultrasound
    np.testing.assert_array_equal(image.array, GREY[None])
    np.testing.assert_allclose(image.grid.spacing_mm[1:], (0.2, 0.3))


def test_masks_pixels_outside_tissue_region(tmp_path):
    frames, _ = dicom.read_ultrasound(
        write_ultrasound(tmp_path, GREY, build_region(box=(3, 0, 9, 11)))
    )
    assert not frames[0, :3].any()
    np.testing.assert_array_equal(frames[0, 3:], GREY[3:])


def test_rejects_unknown_or_mixed_pixel_size(tmp_path):
    with pytest.raises(InputError, match="pixel size"):
        load_study(ultrasound=write_ultrasound(tmp_path, GREY))
    with pytest.raises(InputError, match="different scales"):
        dicom.read_ultrasound(
            write_ultrasound(tmp_path, GREY, build_region(), build_region((0.05, 0.05)))
        )
    with pytest.raises(InputError, match="not an ultrasound image"):
        dicom.read_ultrasound(
            write_series(tmp_path, build_slices(create_noise_volume(), 4, **T2))[0]
        )


@pytest.mark.parametrize(("name", "count"), [("palette_color", 1), ("ybr_color", 30)])
def test_reads_real_colour_ultrasound(name, count):
    dataset = getattr(examples, name)
    frames, pixel_mm = dicom.read_ultrasound(examples.get_path(name))
    assert frames.shape == (count, dataset.Rows, dataset.Columns)
    assert 100 < frames.max() <= 255
    assert pixel_mm[1] == pytest.approx(10 * dataset.SequenceOfUltrasoundRegions[0].PhysicalDeltaX)
