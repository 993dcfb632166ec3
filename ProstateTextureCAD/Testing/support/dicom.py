"""Synthetic DICOM, laid out as each vendor's scanners write it."""

from copy import deepcopy
from types import SimpleNamespace

import numpy as np
from pydicom import Dataset, FileMetaDataset, dcmread
from pydicom.uid import EnhancedMRImageStorage, ExplicitVRLittleEndian, MRImageStorage, generate_uid
from scipy.spatial.transform import Rotation

from prostate_cad.common.errors import InputError
from prostate_cad.io import dicom
from prostate_cad.study import DicomSource
from prostate_cad.volume import Grid, Volume

IDENTITY = {
    "PatientName": "Testperson^Quentin",
    "PatientID": "ZX99317",
    "PatientBirthDate": "19510203",
    "AccessionNumber": "ACC77410",
    "StudyDate": "20240517",
    "StudyInstanceUID": "2.25.90417263501",
    "FrameOfReferenceUID": "2.25.90417263502",
    "InstitutionName": "Elsewhere Infirmary",
}
MANUFACTURERS = {"siemens": "SIEMENS", "ge": "GE MEDICAL SYSTEMS", "philips": "Philips"}
T2 = {"SeriesDescription": "t2_tse_tra", "ScanningSequence": "SE", "EchoTime": 104}
DWI = {"SeriesDescription": "ep2d_diff_tra", "ScanningSequence": ["EP", "SE"], "EchoTime": 63}
ADC = DWI | {"SeriesDescription": "ADC", "ImageType": ["DERIVED", "PRIMARY", "DIFFUSION", "ADC"]}


def create_dataset(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def create_noise_volume(seed=0, shape=(14, 10, 12), spacing=(3, 0.7, 0.9), degrees=(12, 4, -7)):
    """Create a small oblique volume of random values."""
    rotation = np.eye(4)
    rotation[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    grid = Grid.create_axial(shape, spacing, (-20, -31, 7)).apply_transform(rotation)
    return Volume(np.random.default_rng(seed).integers(1, 4000, shape).astype(np.uint16), grid)


def build_slices(volume, series_number, vendor="siemens", first_instance_number=1, **attributes):
    """One dataset for each slice of a volume."""
    grid = volume.grid
    shared = {
        **IDENTITY,
        "SOPClassUID": MRImageStorage,
        "Modality": "MR",
        "Manufacturer": MANUFACTURERS[vendor],
        "PatientAge": "066Y",
        "PatientSex": "M",
        "PatientPosition": "HFS",
        "StudyTime": "101500",
        "StudyID": "1",
        "ReferringPhysicianName": "",
        "SeriesInstanceUID": f"2.25.904172636{series_number}",
        "SeriesNumber": series_number,
        "AcquisitionTime": f"10{series_number % 60:02d}00",
        "ImageType": ["ORIGINAL", "PRIMARY", "M"],
        "MRAcquisitionType": "2D",
        "RepetitionTime": 4000,
        "InPlanePhaseEncodingDirection": "COL",
        "ImageOrientationPatient": grid.directions[:, :0:-1].T.round(8).ravel().tolist(),
        "PixelSpacing": grid.spacing_mm[1:].round(6).tolist(),
        "SliceThickness": round(grid.spacing_mm[0], 6),
        "SpacingBetweenSlices": round(grid.spacing_mm[0], 6),
        **attributes,
    }
    datasets = []
    for index, pixels in enumerate(volume.array):
        dataset = create_dataset(
            **shared, SOPInstanceUID=generate_uid(), InstanceNumber=first_instance_number + index
        )
        dataset.ImagePositionPatient = grid.to_lps((index, 0, 0)).round(5).tolist()
        set_pixels(dataset, pixels)
        datasets.append(dataset)
    return datasets


def set_pixels(dataset, pixels):
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    stored = np.rint(pixels).astype(np.uint16)
    dataset.set_pixel_data(stored, "MONOCHROME2", 16, generate_instance_uid=False)


def build_diffusion_slices(
    volumes, b_values, series_number, vendor="siemens", gradients=None, **attributes
):
    """A diffusion series, with b-values and LPS gradients where the vendor puts them."""
    datasets = []
    for index, (volume, b) in enumerate(zip(volumes, b_values, strict=True)):
        for dataset in build_slices(
            volume, series_number, vendor, len(datasets) + 1, **DWI | attributes
        ):
            gradient = None if gradients is None else [float(v) for v in gradients[index]]
            _DIFFUSION_SETTERS[vendor](dataset, int(b), gradient, volume.grid)
            datasets.append(dataset)
    return datasets


def _set_siemens_diffusion(dataset, b, gradient, _):
    block = dataset.private_block(0x0019, "SIEMENS MR HEADER", create=True)
    block.add_new(0x0C, "IS", b)
    if gradient and any(gradient):
        block.add_new(0x0E, "FD", gradient)


def _set_ge_diffusion(dataset, b, gradient, grid):
    block = dataset.private_block(0x0043, "GEMS_PARM_01", create=True)
    block.add_new(0x39, "IS", [10**9 + b if b else 0, 8, 0, 0])
    if gradient:
        # GE gives directions along the image's axes, the two in its plane reversed.
        along_axes = gradient @ grid.directions[:, ::-1] * [-1, -1, 1]
        block = dataset.private_block(0x0019, "GEMS_ACQU_01", create=True)
        for offset, value in zip((0xBB, 0xBC, 0xBD), along_axes, strict=True):
            block.add_new(offset, "DS", f"{value:.6f}")


def _set_philips_diffusion(dataset, b, gradient, _):
    dataset.ScanningSequence = "SE"
    dataset.private_block(0x2001, "Philips Imaging DD 001", create=True).add_new(0x03, "FL", b)
    block = dataset.private_block(0x2005, "Philips MR Imaging DD 001", create=True)
    for offset, value in zip((0xB0, 0xB1, 0xB2), gradient or (0.0, 0.0, 0.0), strict=True):
        block.add_new(offset, "FL", value)


_DIFFUSION_SETTERS = {
    "siemens": _set_siemens_diffusion,
    "ge": _set_ge_diffusion,
    "philips": _set_philips_diffusion,
}


def build_enhanced_file(datasets, b_values=None):
    """Slices as one enhanced multi-frame file, whose attributes are in functional groups."""
    file = deepcopy(datasets[0])
    file.remove_private_tags()
    file.SOPClassUID = EnhancedMRImageStorage
    file.EchoPulseSequence = "SPIN"
    file.EchoPlanarPulseSequence = "YES" if "EP" in file.ScanningSequence else "NO"
    file.SharedFunctionalGroupsSequence = [
        create_dataset(
            PlaneOrientationSequence=[
                create_dataset(ImageOrientationPatient=file.ImageOrientationPatient)
            ],
            PixelMeasuresSequence=[
                create_dataset(PixelSpacing=file.PixelSpacing, SliceThickness=file.SliceThickness)
            ],
            MREchoSequence=[create_dataset(EffectiveEchoTime=float(file.EchoTime))],
        )
    ]
    file.PerFrameFunctionalGroupsSequence = []
    for index, dataset in enumerate(datasets):
        rescale = create_dataset(RescaleSlope=dataset.get("RescaleSlope", 1), RescaleIntercept=0)
        groups = create_dataset(
            PlanePositionSequence=[
                create_dataset(ImagePositionPatient=dataset.ImagePositionPatient)
            ],
            MRImageFrameTypeSequence=[create_dataset(FrameType=dataset.ImageType)],
            PixelValueTransformationSequence=[rescale],
        )
        if b_values is not None:
            groups.MRDiffusionSequence = [create_dataset(DiffusionBValue=float(b_values[index]))]
        file.PerFrameFunctionalGroupsSequence.append(groups)
    for keyword in (
        *("ImageOrientationPatient", "ImagePositionPatient", "PixelSpacing", "SliceThickness"),
        *("SpacingBetweenSlices", "EchoTime", "ScanningSequence", "RescaleSlope"),
    ):
        file.pop(keyword, None)
    set_pixels(file, np.stack([dataset.pixel_array for dataset in datasets]))
    return [file]


def write_series(directory, *series):
    """Write series into one flat directory, under shuffled names."""
    directory.mkdir(parents=True, exist_ok=True)
    start = len(list(directory.iterdir()))
    paths = []
    for index, dataset in enumerate((dataset for each in series for dataset in each), start):
        paths.append(directory / f"IM{(index * 7919 + 13) % 10007:05d}")
        dataset.save_as(paths[-1], enforce_file_format=True)
    return paths


def edit_file(path, **attributes):
    dataset = dcmread(path)
    dataset.update(attributes)
    dataset.save_as(path)


def write_dicom_study(study, directory, t2_grid=None):
    """A study's T2, ADC and high-b as a Siemens export; the T2 in the order of `t2_grid`."""
    t2 = study.t2.resample_to(t2_grid or study.t2.grid)
    high_b = Volume(study.high_b.array * 20, study.high_b.grid)
    write_series(
        directory,
        build_slices(t2, 4, **T2),
        build_slices(study.adc, 7, **ADC),
        build_diffusion_slices([high_b], [1400], 8),
    )
    return directory


def assert_volumes_equal(actual, expected, atol=0.0):
    """Assert equal voxel values at equal positions, in any storage order."""
    actual, expected = actual.reorient_to_lps(), expected.reorient_to_lps()
    np.testing.assert_allclose(actual.grid.affine, expected.grid.affine, atol=2e-3)
    np.testing.assert_allclose(actual.array, expected.array, atol=atol, rtol=1e-6)


def read_selected_series(directory, skip=(), overrides=None):
    """Read every selected series, without the validation of a prostate study."""
    selection = dicom.select_series(directory, skip, overrides)
    if selection.diffusion_error:
        raise InputError(selection.diffusion_error)
    loaded = {name: series.read() for name, series in selection.default_series.items()}
    summaries = {name: series.summary for name, series in loaded.items()}
    return SimpleNamespace(
        notes=selection.notes,
        high_b_value=selection.high_b_value,
        images={name: series.image for name, series in loaded.items()},
        hashes={name: series.sha256 for name, series in loaded.items()},
        source=DicomSource(loaded["t2"].files if "t2" in loaded else (), summaries),
    )
