"""A study as scanners, anonymisers and archives leave it, through `load_study`."""

import pickle
import shutil
import subprocess
import zipfile
from functools import cache
from io import BytesIO

import numpy as np
import pytest
from pydicom import dcmread
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag
from pydicom.uid import DeflatedExplicitVRLittleEndian, generate_uid

from prostate_cad import InputError, load_study
from prostate_cad.export.dicom.source_headers import build_source_datasets
from prostate_cad.io import dicom
from prostate_cad.io.dicom import files
from prostate_cad.loading import load_required_series
from prostate_cad.volume import Volume
from support.dicom import (
    ADC,
    DWI,
    IDENTITY,
    T2,
    assert_volumes_equal,
    build_diffusion_slices,
    build_enhanced_file,
    build_slices,
    create_dataset,
    create_noise_volume,
    read_selected_series,
    write_series,
)
from support.studies import create_clean_study

DERIVED = ["DERIVED", "SECONDARY", "PROCESSED"]


@cache
def get_phantom_images():
    study = create_clean_study()
    rounded = lambda image, gain=1: Volume(np.rint(image.array * gain), image.grid)  # noqa: E731
    return rounded(study.t2), rounded(study.adc), rounded(study.high_b, 20)


def build_study_series(**others):
    t2, adc, high_b = get_phantom_images()
    usual = {"t2": build_slices(t2, 4, **T2), "adc": build_slices(adc, 7, **ADC)}
    return usual | {"high_b": build_diffusion_slices([high_b], [1400], 8)} | others


def assert_matches_phantom(study):
    for actual, expected in zip(
        (study.t2, study.adc, study.high_b), get_phantom_images(), strict=True
    ):
        assert_volumes_equal(actual, expected)
    assert study.high_b_value == 1400


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "study"
    write_series(path, *build_study_series().values())
    return path


def test_archive_and_file_list_match_directory(study_directory, tmp_path):
    archive = shutil.make_archive(tmp_path / "study", "zip", study_directory.parent)
    for source in (archive, sorted(study_directory.iterdir())):
        study = load_study(dicom=source)
        assert_matches_phantom(study)
        assert len(build_source_datasets(study)) == study.t2.grid.shape[0]
    assert_volumes_equal(load_study(t2=f"{archive}:4").t2, get_phantom_images()[0])
    assert [path.name for path in tmp_path.iterdir()] == ["study.zip"]


def test_rejects_corrupt_and_oversized_archives(tmp_path, monkeypatch):
    path = tmp_path / "study.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros.dcm", bytes(128) + b"DICM" + bytes(2**24))
        archive.writestr("../outside.dcm", b"")
    assert files.list_archive_members(path) == [path / "zeros.dcm"]
    with pytest.raises(InputError, match="damaged"):
        load_study(dicom=path)
    monkeypatch.setattr(files, "MAX_UNPACKED_GB", 0.01)
    with pytest.raises(InputError, match="over the limits"):
        load_study(dicom=shutil.copy(path, tmp_path / "large.zip"))
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match=r"study\.zip is damaged"):
        load_study(dicom=path)


def test_groups_files_with_scrambled_uids(tmp_path):
    datasets = [dataset for each in build_study_series().values() for dataset in each]
    for dataset in datasets:
        dataset.SeriesInstanceUID, dataset.SOPInstanceUID = generate_uid(), "2.25.1"
    paths = write_series(tmp_path, datasets)
    assert_matches_phantom(load_study(dicom=tmp_path))
    assert_volumes_equal(load_study(t2=paths[2]).t2, get_phantom_images()[0])


@pytest.mark.parametrize("kept_fraction", [0, 0.02, 0.5])
def test_corrupt_series_raises_only_when_required(study_directory, tmp_path, kept_fraction):
    shutil.copytree(study_directory, tmp_path, dirs_exist_ok=True)
    dwi = create_clean_study().dwi
    volumes = [Volume(array * 20, dwi.grid) for array in dwi.array]
    labels = {"SeriesDescription": "resolve"}
    path = write_series(
        tmp_path / "dwi", build_diffusion_slices(volumes, dwi.b_values, 6, **labels)
    )[3]
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])

    study = pickle.loads(pickle.dumps(load_study(dicom=tmp_path)))

    assert_matches_phantom(load_required_series(study, ["t2", "diffusion"]))
    assert (
        study.dwi is None and "dwi" in study.auto_selected_inputs and study.select_inputs("multi_b")
    )
    with pytest.raises(InputError, match=r"series 6 .*(damaged|missing)"):
        load_required_series(study, ["multi_b"])


def test_loads_t2_despite_unusable_diffusion(tmp_path):
    tiled = build_diffusion_slices(
        [create_noise_volume(1), create_noise_volume(2)],
        [0, 800],
        6,
        ImageType=["ORIGINAL", "PRIMARY", "MOSAIC"],
    )
    for name, others in {
        "tiled": tiled[:3],
        "stripped": build_slices(create_noise_volume(0), 6, **DWI)
        + build_slices(create_noise_volume(1), 6, first_instance_number=15, **DWI),
        "blank": build_diffusion_slices(
            [Volume(create_noise_volume().array * 0, create_noise_volume().grid)] * 2, [0, 800], 6
        ),
    }.items():
        write_series(tmp_path / name, build_slices(get_phantom_images()[0], 4, **T2), others)
        study = load_study(dicom=tmp_path / name)
        assert not study.diffusion_inputs
        if study.select_inputs("diffusion"):
            with pytest.raises(InputError, match="series 6"):
                load_required_series(study, ["diffusion"])
        else:
            assert name == "tiled"  # it has one b-value


@pytest.mark.parametrize(
    ("labels", "is_taken"),
    [
        ({"SeriesDescription": "AX T2 NO FS"}, True),
        ({"SeriesDescription": "t2_tse_tra_non-fatsat"}, True),
        ({"SeriesDescription": "T2 ax ohne SPAIR"}, True),
        ({"SeriesDescription": "T2 ax (copy of FS)", "ScanOptions": "FAST_GEMS"}, True),
        ({"SeriesDescription": "T2 ax, match DWI and ADC"}, True),
        ({"SeriesDescription": "T2 ax after survey"}, True),
        ({"SeriesDescription": "AX T2 FS"}, False),
        ({"SeriesDescription": "AX T2 NO FS", "ScanOptions": "FS"}, False),
        ({"ImageType": ["DERIVED", "PRIMARY", "DIXON", "WATER"], "ScanOptions": "FC"}, False),
        ({"SeriesDescription": "localizer", "SliceThickness": 8}, False),
    ],
)
def test_attributes_override_t2_description(tmp_path, labels, is_taken):
    write_series(tmp_path, build_slices(create_noise_volume(), 4, **T2 | labels))
    if is_taken:
        assert_volumes_equal(read_selected_series(tmp_path).images["t2"], create_noise_volume())
    else:
        with pytest.raises(InputError, match="no axial T2"):
            read_selected_series(tmp_path)


@pytest.mark.parametrize(
    ("description", "types"),
    [
        ("DWI b1400 with ADC", ["ORIGINAL", "PRIMARY"]),
        ("Synthetic from DWI b600", DERIVED),
        ("Synthetic: DWI + ADC", DERIVED),
    ],
)
def test_attributes_override_high_b_description(tmp_path, description, types):
    labels = {"SeriesDescription": description, "ImageType": types}
    write_series(
        tmp_path,
        build_diffusion_slices([create_noise_volume(1)], [1400], 8, "ge", **labels),
        build_slices(create_noise_volume(2), 7, **ADC),
    )
    actual = read_selected_series(tmp_path, {"t2"})
    assert_volumes_equal(actual.images["high_b"], create_noise_volume(1))
    assert_volumes_equal(actual.images["adc"], create_noise_volume(2))
    assert actual.high_b_value == 1400


def test_real_world_mapping_overrides_rescale(tmp_path):
    mapping = [create_dataset(RealWorldValueSlope=0.5, RealWorldValueIntercept=0)]
    scaling = {"RescaleSlope": 1, "RescaleIntercept": 0, "RealWorldValueMappingSequence": mapping}
    write_series(tmp_path, build_slices(create_noise_volume(), 7, **ADC, **scaling))
    assert_volumes_equal(
        read_selected_series(tmp_path, {"t2"}).images["adc"],
        Volume(create_noise_volume().array / 2, create_noise_volume().grid),
    )


def test_reads_dwi_when_dcm2niix_fails(tmp_path, monkeypatch):
    datasets = build_diffusion_slices(list(map(create_noise_volume, range(7))), [50, *[800] * 6], 6)
    for dataset in datasets:
        dataset.file_meta.TransferSyntaxUID = DeflatedExplicitVRLittleEndian
    write_series(tmp_path, datasets)
    copies = []

    def run_failing(command, cwd, **_):
        copies.extend(
            path.read_bytes() for path in cwd.iterdir()
        )  # as a killed run would leave them
        return subprocess.CompletedProcess(command, 1)

    monkeypatch.setattr(subprocess, "run", run_failing)
    dwi = dicom.select_series(tmp_path, {"t2"}).default_series["dwi"].read().image
    np.testing.assert_array_equal(dwi.array, [create_noise_volume(seed).array for seed in range(7)])
    assert len(copies) == len(datasets)
    assert not any(value.encode() in copy for value in IDENTITY.values() for copy in copies)


def test_reads_united_imaging_tiles_as_slices(tmp_path):
    volumes = [create_noise_volume(seed, shape=(4, 8, 8), spacing=(3, 2, 2)) for seed in (0, 1)]
    for number, (volume, b) in enumerate(zip(volumes, (0.0, 1000.0), strict=True), 1):
        tiles = build_slices(volume, 6, first_instance_number=number, **DWI, Manufacturer="UIH")
        picture = np.block([[*volume.array[:2]], [*volume.array[2:]]])
        (dataset,) = build_slices(
            Volume(picture[None], volume.grid), 6, first_instance_number=number, **DWI
        )
        dataset.Manufacturer, dataset.ImageType = "UIH", ["ORIGINAL", "PRIMARY", "M", "VFRAME"]
        del dataset.ImagePositionPatient
        block = dataset.private_block(0x0065, "Image Private Header", create=True)
        for offset, kind, value in [
            *((0x09, "FD", b * 0.93), (0x0A, "FD", b), (0x37, "FD", [1.0, 0.0, 0.0])),
            (0x50, "DS", 4),
            (
                0x51,
                "SQ",
                [create_dataset(ImagePositionPatient=t.ImagePositionPatient) for t in tiles],
            ),
        ]:
            block.add_new(offset, kind, value)
        write_series(tmp_path, [dataset])
    actual = dicom.select_series(None, overrides={"high_b": tmp_path})
    assert actual.high_b_value == 1000
    assert_volumes_equal(actual.series["high_b"].read().image, volumes[1])


def set_raw_value(dataset, keyword, kind, text):
    value = text.encode() + b" " * (len(text) % 2)
    dataset[Tag(keyword)] = RawDataElement(Tag(keyword), kind, len(value), value, 0, False, True)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("is_enhanced", [False, True])
def test_source_datasets_are_valid_and_match_grid(tmp_path, is_enhanced):
    name = "Yamada^Tarou=山田^太郎"
    labels = {"SpecificCharacterSet": ["", "ISO 2022 IR 87"], "PatientName": name}
    datasets = build_slices(get_phantom_images()[0], 4, **T2, **labels, PatientSex="male")
    for index, dataset in enumerate(datasets):
        dataset.ImageOrientationPatient[1] += index % 2 * 1e-7
    datasets = build_enhanced_file(datasets) if is_enhanced else datasets
    for dataset in datasets:
        for keyword in ("SliceThickness", "StudyID", "FrameOfReferenceUID"):
            dataset.pop(keyword, None)
        set_raw_value(dataset, "PatientBirthDate", "DA", "00/00/0000")
        set_raw_value(dataset, "StudyDate", "DA", "2024-05-17")
        set_raw_value(dataset, "StudyTime", "TM", "unknown")
    write_series(tmp_path, datasets)

    study = load_study(dicom=tmp_path)
    copies = build_source_datasets(study)

    from highdicom.spatial import get_image_coordinate_system, get_volume_positions

    stream = BytesIO()
    copies[0].save_as(stream, enforce_file_format=True)
    first = dcmread(BytesIO(stream.getvalue()))
    assert (first.PatientName, first.StudyDate) == (name, "20240517")
    assert first.PatientBirthDate == first.StudyTime == first.PatientSex == first.StudyID == ""
    assert first.FrameOfReferenceUID and get_image_coordinate_system(first).name == "PATIENT"
    if is_enhanced:
        planes = [first.SharedFunctionalGroupsSequence[0].PlaneOrientationSequence[0]]
        positions = [g.PlanePositionSequence[0] for g in first.PerFrameFunctionalGroupsSequence]
    else:
        planes = positions = copies
    (orientation,) = {tuple(plane.ImageOrientationPatient) for plane in planes}
    step_mm, order = get_volume_positions([p.ImagePositionPatient for p in positions], orientation)
    assert step_mm == pytest.approx(study.t2.grid.spacing_mm[0], abs=1e-4)
    assert sorted(order) == list(range(study.t2.grid.shape[0]))
    assert dicom.read_identity(study.dicom.t2_files[0]).patient_name == name


def test_error_message_redacts_file_name(tmp_path):
    paths = write_series(tmp_path, build_slices(create_noise_volume(), 4, **T2))
    path = paths[5].rename(tmp_path / "Smith_J_6.dcm")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"series 4 .* file …6\.dcm is damaged") as caught:
        load_study(dicom=tmp_path)
    assert "Smith" not in str(caught.value)
