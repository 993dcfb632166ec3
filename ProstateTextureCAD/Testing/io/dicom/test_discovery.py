"""Splitting a tree into studies, and telling when a study's files have changed."""

import datetime
import shutil

import pytest

from prostate_cad import InputError
from prostate_cad.io import dicom
from prostate_cad.io.hashing import hash_case
from prostate_cad.io.tables import CaseRow
from support.dicom import (
    T2,
    assert_volumes_equal,
    build_slices,
    create_noise_volume,
    read_selected_series,
    write_series,
)


def build_t2(seed, **attributes):
    uids = {"StudyInstanceUID": f"2.25.{seed}1", "SeriesInstanceUID": f"2.25.{seed}2"}
    return build_slices(create_noise_volume(seed, shape=(3, 10, 12)), 4, **T2, **uids, **attributes)


def test_finds_separate_mixed_archived_and_corrupt_studies(tmp_path):
    write_series(tmp_path / "own" / "t2", build_t2(1, PatientID="A", StudyDate="20240101"))
    write_series(
        tmp_path / "mixed",
        build_t2(2, PatientID="A", StudyDate="20230101"),
        build_t2(3, PatientID="B"),
    )
    write_series(tmp_path / "packed", build_t2(4, PatientID="C"))
    shutil.make_archive(tmp_path / "packed", "zip", tmp_path / "packed")
    shutil.rmtree(tmp_path / "packed")
    write_series(tmp_path / "ct", build_t2(5, SOPClassUID="1.2.840.10008.5.1.4.1.1.2"))
    for path in write_series(tmp_path / "cut", build_t2(6)):
        path.write_bytes(path.read_bytes()[:500])
    (tmp_path / "broken.zip").write_bytes(b"PK")

    *actual, broken, cut = dicom.find_studies(tmp_path)

    assert [study.identity.patient_key for study in actual] == ["A", "A", "B", "C"]
    assert actual[0].identity.date == datetime.date(2023, 1, 1)
    assert actual[1].source == str(tmp_path / "own" / "t2")
    for study, seed in zip(actual, (2, 1, 3, 4), strict=True):
        assert_volumes_equal(
            read_selected_series(study.source).images["t2"],
            create_noise_volume(seed, shape=(3, 10, 12)),
        )
    for study in (broken, cut):
        with pytest.raises(InputError, match="damaged"):
            read_selected_series(study.source)


def test_walks_deep_tree_with_symlink_cycle(tmp_path):
    deep = tmp_path
    try:
        for _ in range(1100):
            (deep / "d").mkdir()
            deep /= "d"
    except OSError:
        pytest.skip("this system's paths are too short")
    try:
        write_series(deep, build_t2(1))
        (tmp_path / "loop").symlink_to(tmp_path)
        assert len(read_selected_series(tmp_path).source.t2_files) == 3
        assert len(dicom.find_studies(tmp_path)) == 1
        assert hash_case(CaseRow("a", {"dicom": tmp_path}))
    finally:  # pytest's own removal is recursive, and would fail
        for path in deep.iterdir():
            path.unlink()
        while deep != tmp_path:
            deep.rmdir()
            deep = deep.parent


def create_symlink_source(directory):
    link = directory.with_name(f"{directory.name}-links")
    link.mkdir(exist_ok=True)
    if not (link / "series").exists():
        (link / "series").symlink_to(directory / "t2")
    return link


def create_dicomdir_source(directory):
    (directory / "DICOMDIR").write_bytes(b"")
    return directory / "DICOMDIR"


@pytest.mark.parametrize(
    "source_of",
    [
        create_symlink_source,
        create_dicomdir_source,
        lambda directory: shutil.make_archive(directory, "zip", directory),
        lambda directory: sorted(map(str, (directory / "t2").iterdir())),
        lambda directory: min((directory / "t2").iterdir()),
        lambda directory: f"{directory}:4",
    ],
    ids=["links", "DICOMDIR", "archive", "list", "one file", "numbered"],
)
def test_case_hash_covers_every_source_file(tmp_path, source_of):
    def compute_hash():
        return hash_case(CaseRow("a", {"dicom": source_of(tmp_path / "study")}))

    path = max(write_series(tmp_path / "study" / "t2", build_t2(1)))
    before = compute_hash()
    assert compute_hash() == before
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    assert compute_hash() != before


def test_reports_nested_archive_as_unreadable_study(tmp_path):
    write_series(tmp_path / "inner", build_t2(1))
    shutil.make_archive(tmp_path / "outer" / "inner", "zip", tmp_path / "inner")
    write_series(tmp_path / "outer", build_t2(2))
    archive = shutil.make_archive(tmp_path / "root" / "outer", "zip", tmp_path / "outer")
    for root in (tmp_path / "root", archive):
        outer, nested = dicom.find_studies(root)
        assert outer.source == archive
        with pytest.raises(InputError, match="nested zip archive"):
            read_selected_series(nested.source)
