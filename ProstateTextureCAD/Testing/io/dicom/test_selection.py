"""Picking series from a whole study."""

import logging
import warnings

import pytest
from pydicom.uid import BasicTextSRStorage

from prostate_cad import load_study
from prostate_cad.common.errors import InputError
from prostate_cad.io import dicom
from prostate_cad.io.dicom import files as files_module
from prostate_cad.io.dicom import scanning
from support.dicom import (
    ADC,
    IDENTITY,
    T2,
    assert_volumes_equal,
    build_diffusion_slices,
    build_slices,
    create_dataset,
    create_noise_volume,
    edit_file,
    read_selected_series,
    write_series,
)

DYNAMIC = {"SeriesDescription": "tfl_dyn_tra", "ScanningSequence": "GR", "EchoTime": 1.5}
DERIVED = ["DERIVED", "SECONDARY", "PROCESSED"]


def get_series_numbers(actual):
    return {
        name: int(text.split()[1].rstrip(";"))
        for name, text in actual.source.series_summaries.items()
    }


def test_selects_series_from_unordered_study(tmp_path):
    report = build_slices(create_noise_volume(), 99, SOPClassUID=BasicTextSRStorage, Modality="SR")[
        0
    ]
    del report.PixelData, report.Rows
    write_series(
        tmp_path,
        build_slices(create_noise_volume(1), 1, **T2 | {"SeriesDescription": "t2_localizer"}),
        build_slices(create_noise_volume(2, degrees=(0, 90, 0)), 2, **T2),
        build_slices(create_noise_volume(3), 3, **T2),
        build_slices(create_noise_volume(4, degrees=(80, 0, 0)), 4, **T2),
        build_diffusion_slices(
            [create_noise_volume(5), create_noise_volume(6), create_noise_volume(7)],
            [800, 50, 400],
            5,
        ),
        build_slices(create_noise_volume(8), 6, **ADC),
        build_diffusion_slices(
            [create_noise_volume(9)], [1400], 7, ImageType=["DERIVED", "PRIMARY", "CALC_BVALUE"]
        ),
        build_slices(
            create_noise_volume(10), 8, **ADC | {"ImageType": DERIVED, "SeriesDescription": "eADC"}
        ),
        build_slices(
            create_noise_volume(11), 9, **T2 | {"SeriesDescription": "t1_tse_tra", "EchoTime": 11}
        ),
        build_slices(create_noise_volume(12), 10, **DYNAMIC)
        + build_slices(create_noise_volume(13), 10, **DYNAMIC),
        [report],
    )
    (tmp_path / "notes.txt").write_text("not an image")
    (tmp_path / "._IM1.dcm").write_bytes(b"\0\5\26\7")

    actual = read_selected_series(tmp_path)

    assert actual.source.series_summaries == {
        "t2": "series 3 (t2_tse_tra); 14 slices",
        "adc": "series 6 (ADC); 14 slices",
        "high_b": "series 7 (ep2d_diff_tra); 14 slices; b = 1400",
        "dwi": "series 5 (ep2d_diff_tra); 14 slices; b = 50, 400, 800",
    }
    for name, seed in (("t2", 3), ("adc", 8), ("high_b", 9)):
        assert_volumes_equal(actual.images[name], create_noise_volume(seed))
    assert (actual.high_b_value, actual.notes) == (1400, ())
    assert len(actual.source.t2_files) == 14


def test_selects_later_t2_unless_overridden(tmp_path):
    # Series numbers need not follow the clock.
    first = write_series(
        tmp_path, build_slices(create_noise_volume(1), 9, **T2, AcquisitionTime="100000")
    )
    write_series(tmp_path, build_slices(create_noise_volume(2), 4, **T2, AcquisitionTime="101000"))

    actual = read_selected_series(tmp_path)
    assert_volumes_equal(actual.images["t2"], create_noise_volume(2))
    assert "the later one, series 4 (t2_tse_tra), was used, not series 9" in actual.notes[0]

    for source in (f"{tmp_path}:9", first[3]):
        assert dicom.is_dicom(source)
        actual = read_selected_series(tmp_path, overrides={"t2": source})
        assert_volumes_equal(actual.images["t2"], create_noise_volume(1))
        assert set(actual.source.t2_files) == set(first)
        assert not actual.notes
    with pytest.raises(InputError, match="several series"):
        read_selected_series(None, overrides={"t2": tmp_path})
    with pytest.raises(InputError, match="no MR series numbered 5"):
        read_selected_series(None, overrides={"t2": f"{tmp_path}:5"})


@pytest.mark.parametrize(
    "later",
    [
        lambda: build_slices(create_noise_volume(2), 5, **T2, ScanOptions="FS"),
        lambda: build_slices(
            create_noise_volume(2), 5, **T2 | {"SeriesDescription": "Ax T2 SSFSE"}
        ),
        lambda: build_slices(create_noise_volume(2, spacing=(6, 1, 1)), 5, **T2),
        lambda: build_slices(create_noise_volume(2, spacing=(3, 35, 35)), 5, **T2),
        lambda: build_slices(create_noise_volume(2, shape=(5, 10, 12)), 5, **T2),
        lambda: build_slices(
            create_noise_volume(2), 5, **T2, ImageType=["DERIVED", "SECONDARY", "MPR"]
        ),
        lambda: (
            build_slices(create_noise_volume(2), 5, **T2)
            + build_slices(create_noise_volume(3), 5, **T2 | {"EchoTime": 30})
        ),
    ],
    ids=["fat-suppressed", "single-shot", "thick", "pelvis", "stopped", "reformat", "mapping"],
)
def test_ignores_later_non_diagnostic_t2(tmp_path, later):
    write_series(tmp_path, build_slices(create_noise_volume(1), 4, **T2), later())
    actual = read_selected_series(tmp_path)
    assert get_series_numbers(actual) == {"t2": 4}
    assert not actual.notes


def test_rejects_study_without_axial_t2(tmp_path):
    write_series(
        tmp_path,
        build_slices(
            create_noise_volume(degrees=(0, 90, 0)), 3, **T2 | {"SeriesDescription": "t2_sag"}
        ),
    )
    with pytest.raises(InputError, match=r"no axial T2 .* series 3 \(t2_sag\)"):
        read_selected_series(tmp_path)


def test_override_selects_series_of_same_acquisition(tmp_path):
    for number, time in ((5, "100000"), (8, "101000")):
        write_series(
            tmp_path,
            build_diffusion_slices(
                [create_noise_volume(1), create_noise_volume(2)],
                [50, 800],
                number,
                AcquisitionTime=time,
            ),
            build_slices(create_noise_volume(3), number + 1, **ADC, AcquisitionTime=time),
        )
    assert get_series_numbers(read_selected_series(tmp_path, {"t2"})) == {
        "adc": 9,
        "high_b": 8,
        "dwi": 8,
    }
    actual = read_selected_series(tmp_path, {"t2"}, {"adc": f"{tmp_path}:6"})
    assert get_series_numbers(actual) == {"adc": 6, "high_b": 5, "dwi": 5}


def test_selects_t2_in_diffusion_frame_of_reference(tmp_path):
    moved = {"FrameOfReferenceUID": "2.25.5"}
    first = write_series(tmp_path, build_slices(create_noise_volume(1), 3, **T2))
    write_series(
        tmp_path,
        build_slices(create_noise_volume(2), 9, **T2, **moved),
        build_slices(create_noise_volume(3), 6, **ADC),
    )
    write_series(tmp_path, build_diffusion_slices([create_noise_volume(4)], [1400], 7))
    assert get_series_numbers(read_selected_series(tmp_path))["t2"] == 3

    for path in first:
        path.unlink()
    with pytest.raises(InputError, match="repositioned"):
        read_selected_series(tmp_path)


def test_ignores_per_series_frames_of_reference(tmp_path):
    write_series(
        tmp_path, build_slices(create_noise_volume(1), 3, **T2, FrameOfReferenceUID="2.25.1")
    )
    write_series(
        tmp_path, build_slices(create_noise_volume(2), 6, **ADC, FrameOfReferenceUID="2.25.2")
    )
    write_series(tmp_path, build_diffusion_slices([create_noise_volume(3)], [1400], 7))
    assert get_series_numbers(read_selected_series(tmp_path)) == {"t2": 3, "adc": 6, "high_b": 7}


@pytest.mark.parametrize(
    ("other", "message"),
    [({"PatientID": "B"}, "2 patients"), ({"StudyInstanceUID": "2.25.7"}, "2 studies")],
)
def test_rejects_multiple_patients_or_studies(tmp_path, other, message):
    write_series(tmp_path / "a", build_slices(create_noise_volume(1), 4, **T2))
    write_series(tmp_path / "b", build_slices(create_noise_volume(2), 7, **ADC, **other))
    with pytest.raises(InputError, match=message):
        read_selected_series(tmp_path)
    with pytest.raises(InputError, match=message):
        read_selected_series(tmp_path / "a", overrides={"adc": tmp_path / "b"})


def test_rejects_single_slice_of_other_patient(tmp_path):
    edit_file(
        write_series(tmp_path, build_slices(create_noise_volume(), 4, **T2))[6], PatientID="B"
    )
    with pytest.raises(InputError, match="2 patients"):
        read_selected_series(tmp_path)


def test_rejects_directory_without_study(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="does not exist"):
        read_selected_series(tmp_path / "absent")
    for name in "abc":
        (tmp_path / name).write_text("text")
    assert not dicom.is_dicom(tmp_path / "a")
    with pytest.raises(InputError, match="no DICOM MR images"):
        read_selected_series(tmp_path)
    monkeypatch.setattr(files_module, "MAX_FILES", 2)
    with pytest.raises(InputError, match="over 2 files"):
        read_selected_series(tmp_path)


def test_scan_parses_one_header_of_dynamic_series(tmp_path, monkeypatch):
    write_series(tmp_path, build_slices(create_noise_volume(), 4, **T2))
    for path in write_series(
        tmp_path, build_slices(create_noise_volume(shape=(60, 10, 12)), 10, **DYNAMIC)
    ):
        path.write_bytes(path.read_bytes()[:-100])
    parsed, read_header = [], scanning.read_header
    monkeypatch.setattr(scanning, "read_header", lambda *a: parsed.append(a) or read_header(*a))
    assert get_series_numbers(read_selected_series(tmp_path)) == {"t2": 4}
    assert len(parsed) == 14 + 1


def test_referenced_series_uid_does_not_skip_file(tmp_path):
    dynamic = build_slices(create_noise_volume(1), 1, **DYNAMIC)
    reference = [create_dataset(SeriesInstanceUID=dynamic[0].SeriesInstanceUID)]
    write_series(tmp_path / "1", dynamic)
    write_series(
        tmp_path / "2",
        build_slices(create_noise_volume(2), 4, **T2, ReferencedSeriesSequence=reference),
    )
    assert_volumes_equal(read_selected_series(tmp_path).images["t2"], create_noise_volume(2))


def test_selection_output_excludes_patient_identity(tmp_path, caplog, capfd):
    typed = {"SeriesDescription": "t2_tse_cor Quentin ZX99317 17.05.2024", "PatientName": "Cor^Q"}
    directory = tmp_path / "Testperson 前列腺 é"
    with warnings.catch_warnings(action="ignore"):
        malformed = {"SpecificCharacterSet": "Testperson", "StudyInstanceUID": "2.25.0Quentin"}
        for number in (4, 5):
            write_series(
                directory,
                build_slices(
                    create_noise_volume(), number, **T2 | typed | malformed, PatientAge="097Y"
                ),
            )
    caplog.clear()
    with warnings.catch_warnings(action="error"), caplog.at_level(logging.DEBUG):
        actual = read_selected_series(directory)

    assert actual.source.series_summaries == {"t2": "series 5 (t2_tse); 14 slices"}
    assert load_study(dicom=directory).age == 90
    output = repr((actual.notes, actual.hashes)) + caplog.text + "".join(capfd.readouterr())
    for identifier in (*IDENTITY.values(), "Testperson", "Quentin", "2024", "cor"):
        assert identifier not in output
    assert dicom.read_patient_key(actual.source.t2_files[0]) == IDENTITY["PatientID"]
