"""The Secondary Capture series, compared with the source T2 and the result's own maps."""

import shutil
import subprocess

import numpy as np
import pytest
from PIL import ImageColor
from pydicom import dcmread
from scipy.ndimage import map_coordinates

from prostate_cad import detect, load_study
from prostate_cad.common import colours
from prostate_cad.volume import Grid
from support.cohort import create_small_phantom
from support.dicom import write_dicom_study


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A result, and its overlay's files. The T2 is stored rotated by 180 degrees."""
    directory, phantom = tmp_path_factory.mktemp("overlay"), create_small_phantom(1)
    shape, affine = phantom.t2.grid.shape, phantom.t2.grid.affine
    rotation = [[1, 0, 0, 0], [0, -1, 0, shape[1] - 1], [0, 0, -1, shape[2] - 1], [0, 0, 0, 1]]
    source = write_dicom_study(phantom, directory / "study", Grid(shape, affine @ rotation))
    study = load_study(dicom=source, gland=phantom.gland, pz=phantom.pz)
    result = detect(study, "baseline", out=directory / "out")
    return result, sorted((directory / "out/dicom/overlay").iterdir())


def locate_pixels(dataset, selection):
    """Return the LPS positions of selected pixels, by equation C.7.6.2.1-1 of PS3.3."""
    rows, columns = np.nonzero(selection)
    along_row, along_column = np.reshape(dataset.ImageOrientationPatient, (2, 3)).astype(float)
    row_mm, column_mm = map(float, dataset.PixelSpacing)
    offsets = np.outer(columns * column_mm, along_row) + np.outer(rows * row_mm, along_column)
    return np.array(dataset.ImagePositionPatient, float) + offsets


def test_series_has_summary_then_each_t2_slice_in_source_order(exported):
    result, paths = exported
    summary, *slices = datasets = list(map(dcmread, paths))
    sources = sorted(
        map(dcmread, result.study.dicom.t2_files), key=lambda each: each.InstanceNumber
    )
    assert [each.InstanceNumber for each in datasets] == list(range(1, len(sources) + 2))
    assert len({each.SeriesInstanceUID for each in datasets}) == 1
    assert "ImagePositionPatient" not in summary
    assert summary.SeriesDescription == "Unreviewed CAD overlay (research use only)"
    for dataset, source in zip(slices, sources, strict=True):
        assert (dataset.PatientID, dataset.StudyInstanceUID) == (
            source.PatientID,
            source.StudyInstanceUID,
        )
        assert dataset.ImagePositionPatient[2] == pytest.approx(source.ImagePositionPatient[2])
        assert (dataset.pixel_array[:22] == summary.pixel_array[:22]).all()  # the banner


def test_pixels_lie_where_their_headers_say(exported):
    result, paths = exported
    t2, labels, contour_labels = result.study.t2, result.labels, []
    for dataset in map(dcmread, paths[1:]):
        pixels = dataset.pixel_array
        is_grey = np.zeros(pixels.shape[:2], bool)
        is_grey[120:390, 120:390] = np.ptp(pixels[120:390, 120:390], axis=-1) == 0
        is_grey &= pixels[..., 0] < 255
        indices = t2.grid.to_index(locate_pixels(dataset, is_grey)).T
        expected = map_coordinates(t2.array.astype(float), indices, order=1, mode="nearest")
        assert np.corrcoef(pixels[is_grey][:, 0], expected)[0, 1] > 0.95
        is_contour = (pixels == ImageColor.getrgb(colours.FINDING)).all(axis=-1)
        indices = labels.grid.to_index(locate_pixels(dataset, is_contour)).T
        contour_labels += list(map_coordinates((labels.array > 0) * 1.0, indices, order=1))
    assert 0.3 < np.median(contour_labels) < 0.7  # contours follow the findings' boundaries


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dicom3tools is not installed")
def test_dciodvfy_finds_no_error(exported):
    for path in exported[1][:2]:
        output = subprocess.run(["dciodvfy", path], capture_output=True, text=True).stderr
        assert "SCImage" in output and "Error" not in output
