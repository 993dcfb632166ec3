import errno
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from prostate_cad.common.errors import InputError
from prostate_cad.common.reading import LesionScores
from prostate_cad.io import annotations
from prostate_cad.io.annotations import (
    Finding,
    Review,
    list_cases,
    list_reviews,
    read_training_set,
    save_review,
)
from prostate_cad.io.loading import save_study
from prostate_cad.io.reviews import combine_reviews
from prostate_cad.loading import load_study
from prostate_cad.volume import Grid, Volume
from support.cohort import create_small_phantom, read_directory_files

GRID = Grid.create_axial((2, 8, 16), (3, 1, 1))
SAVE_SCRIPT = """
import os, sys
from prostate_cad.io import annotations
from prostate_cad.loading import load_study
directory, t2, reader, mode = sys.argv[1:]
if mode == "killed":
    commit = annotations._commit
    annotations._commit = lambda a, b: os._exit(9) if b.name.isdecimal() else commit(a, b)
review = annotations.Review(reader, no_lesion=True)
for _ in range(4):
    annotations.save_review(directory, load_study(t2=t2), review)
"""


def create_column_mask(first, last):
    mask = np.zeros(GRID.shape, bool)
    mask[:, 2:6, first:last] = True
    return Volume(mask, GRID)


def list_mask_columns(mask):
    return np.flatnonzero(mask.any(axis=(0, 1))).tolist()


def create_review(reader, *findings, **keywords):
    return Review(
        reader,
        [
            Finding(create_column_mask(a, b), **finding_keywords)
            for a, b, finding_keywords in findings
        ],
        **keywords,
    )


@pytest.mark.parametrize(
    ("reviews", "cancer", "lesion"),
    [
        ([create_review("a")], None, None),
        ([create_review("a", (0, 4, {"status": "unreviewed"}), (8, 9, {}))], None, None),
        ([create_review("a", no_lesion=True)], False, []),
        ([create_review("a", (0, 4, {"status": "rejected"}))], False, []),
        (
            [
                create_review("a", (0, 4, {})),
                create_review("b", (2, 6, {})),
                create_review("unfinished"),
            ],
            True,
            [2, 3],
        ),
        ([create_review("a", (0, 4, {})), create_review("b", no_lesion=True)], None, None),
        # Without a biopsy, PI-RADS 1 and 2 are benign, and PI-RADS X is unknown.
        ([create_review("a", (0, 4, {"pirads": 2}))], False, []),
        ([create_review("a", (0, 4, {}), pirads=2)], False, []),
        ([create_review("a", (0, 4, {}), reading={"lesions": [{"t2": 2, "dwi": 2}]})], False, []),
        ([create_review("a", (0, 2, {"pirads": 1}), (8, 10, {"pirads": 3}))], True, [8, 9]),
        ([create_review("a", (0, 2, {"pirads": 2, "grade": 2}))], True, [0, 1]),
        ([create_review("a", (0, 2, {"pirads": 2}), grade=3)], True, None),
        ([create_review("a", no_lesion=True, pirads="X")], None, None),
        # A biopsy overrides the reader, and the other readers too.
        ([create_review("a", (0, 2, {"grade": 1}), (8, 10, {}))], True, [8, 9]),
        ([create_review("a", (0, 4, {"grade": 0})), create_review("b", (1, 6, {}))], False, []),
        ([create_review("a", (0, 2, {"status": "rejected", "grade": 3}))], True, [0, 1]),
        (
            [create_review("a", (0, 2, {"grade": 2})), create_review("b", no_lesion=True)],
            True,
            [0, 1],
        ),
        ([create_review("a", (0, 4, {"grade": 2})), create_review("b", (2, 6, {}))], True, [2, 3]),
        ([create_review("a", (0, 4, {}), grade=1)], False, []),
        ([create_review("a", no_lesion=True, grade=4)], True, None),
    ],
)
def test_combine_reviews_derives_label(reviews, cancer, lesion):
    label = combine_reviews(reviews, GRID)
    assert label.cancer is cancer
    assert (None if label.lesion is None else list_mask_columns(label.lesion)) == lesion


def test_contradictory_review_is_rejected():
    for keywords in ({"no_lesion": True}, {"pirads": 6}, {"grade": 7}):
        with pytest.raises(InputError):
            create_review("a", (0, 4, {}), **keywords)


def test_save_review_records_versions_readers_and_mask_origin(tmp_path):
    study = create_small_phantom(1)
    lesion = study.lesion
    shifted = Volume(np.roll(lesion.array, 3, axis=2), lesion.grid)
    save_review(tmp_path, study, Review("AB", no_lesion=True), "patient")
    first = read_directory_files(tmp_path / "studies")
    save_review(
        tmp_path, study, Review("a.b.", [Finding(lesion.crop_to_foreground(), proposed=lesion)])
    )
    t2_only_study = replace(
        study, adc=None, high_b=None, high_b_value=None, automatic=("gland", "pz")
    )
    saved = save_review(tmp_path, t2_only_study, Review("CD", [Finding(shifted, proposed=lesion)]))

    shared = lesion.array & shifted.array
    assert (saved.version, saved.readers, saved.status) == (3, 2, "cancer")
    assert saved.reader_dice == pytest.approx(shared.sum() / lesion.array.sum())
    assert list_cases(tmp_path) == [saved]
    assert first.items() <= read_directory_files(tmp_path / "studies").items()
    records = [json.loads(p.read_text()) for p in sorted(tmp_path.rglob("review.json"))]
    assert [f["drawn_by"] for r in records for f in r["findings"]] == ["model", "edited"]
    (case,) = read_training_set(tmp_path)
    loaded = load_study(**case.inputs)
    assert np.array_equal(loaded.lesion.array, shared) and case.patient
    assert np.array_equal(loaded.adc.array, study.adc.array) and loaded.high_b_value == 1400
    assert np.array_equal(loaded.gland.array, study.gland.array)


def test_saved_studies_are_linked_without_patient_identity(tmp_path):
    import SimpleITK as sitk

    for seed, directory, patient in (
        (1, "set", "MRN4711"),
        (2, "set", " mrn4711"),
        (3, "set", "x"),
    ):
        inputs = save_study(create_small_phantom(seed), tmp_path / f"Jane_Roe_{seed}")
        image = sitk.ReadImage(str(inputs["t2"]))
        image.SetMetaData("PatientName", "Jane_Roe 19570203")
        sitk.WriteImage(image, str(inputs["t2"]))
        save_review(
            tmp_path / directory, load_study(**inputs), Review("a", no_lesion=True), patient
        )
    save_review(tmp_path / "other", create_small_phantom(1), Review("a", no_lesion=True), "MRN4711")
    for path, content in read_directory_files(tmp_path / "set").items():
        for identifier in (b"jane_roe", b"19570203", b"mrn4711"):
            assert identifier not in (os.fsencode(path) + content).lower()
    patients = [case.patient for case in read_training_set(tmp_path / "set")]
    assert sorted(map(patients.count, set(patients))) == [1, 2]
    assert read_training_set(tmp_path / "other")[0].patient not in patients


def test_save_review_stores_scores_without_free_text(tmp_path):
    study = create_small_phantom(1)
    scores = {"t2": 2, "dwi": 3, "dce": "positive", "epe": "none"}
    entry = scores | {"label": "Roe's lesion", "comment": "Mr Roe"}
    reading = {"reader": "AB", "label": "Roe", "impression": "Roe", "lesions": [entry]}
    findings = [Finding(study.pz, "rejected"), Finding(study.lesion, pirads=4)]
    saved = save_review(tmp_path, study, Review("AB", findings, reading=reading))
    (restored,) = list_reviews(tmp_path, saved.name)
    assert restored.reading.lesions == (LesionScores(1, **scores),)
    assert np.array_equal(restored.findings[1].mask.array, study.lesion.array)
    assert "Roe" not in next(tmp_path.rglob("review.json")).read_text()
    with pytest.raises(InputError, match="each accepted finding"):
        Review("AB", findings[:1], reading=reading)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_linking_key_is_owner_only(tmp_path):
    key = tmp_path / "linking.key"
    for mode in (0o644, 0o640):  # as earlier versions left it, then as shared with a group
        save_review(tmp_path, create_small_phantom(1), Review("a", no_lesion=True))
        assert key.stat().st_mode & 0o777 == 0o600
        key.chmod(mode)
    save_review(tmp_path, create_small_phantom(1), Review("a", no_lesion=True))
    assert key.stat().st_mode & 0o777 == 0o640


def test_concurrent_saves_survive_killed_process(tmp_path):
    t2 = save_study(create_small_phantom(1), tmp_path / "in")["t2"]
    processes = [
        subprocess.Popen([sys.executable, "-c", SAVE_SCRIPT, tmp_path / "set", t2, reader, mode])
        for reader, mode in (("a", "killed"), ("b", "normal"), ("c", "normal"))
    ]
    assert [process.wait(120) for process in processes] == [9, 0, 0]
    (case,) = list_cases(tmp_path / "set")
    assert (case.version, case.readers) == (8, 2)
    assert (
        save_review(tmp_path / "set", create_small_phantom(1), Review("a", no_lesion=True)).readers
        == 3
    )
    assert not (tmp_path / "set/.partial").exists()


@pytest.mark.parametrize("failure", ["full", "read-only", "truncated"])
def test_failed_save_leaves_files_unchanged(tmp_path, monkeypatch, failure):
    study = create_small_phantom(1)
    save_review(tmp_path, study, Review("a", no_lesion=True))
    before = read_directory_files(tmp_path)

    def raise_os_error(*_, **__):
        number = errno.ENOSPC if failure == "full" else errno.EROFS
        raise OSError(number, os.strerror(number))

    def save_truncated_study(*arguments):
        written = save_study(*arguments)
        os.truncate(written["adc"], 1000)
        return written

    targets = {"full": (os, "fsync", raise_os_error), "read-only": (os, "mkdir", raise_os_error)}
    monkeypatch.setattr(*targets.get(failure, (annotations, "save_study", save_truncated_study)))
    with pytest.raises(InputError):
        save_review(tmp_path, study, Review("b", [Finding(study.lesion)]))
    assert read_directory_files(tmp_path) == before


def test_format_version_1_is_readable(tmp_path):
    """The fixture is synthetic. If this fails, raise FORMAT_VERSION and keep reading version 1."""
    directory = shutil.copytree(Path(__file__).with_name("training-set-1"), tmp_path / "set")
    (case,) = read_training_set(directory)
    study = load_study(**case.inputs)
    assert (case.cancer, case.pirads, case.reader_dice, study.psa) == (True, 4, 0.5, 7.5)
    assert list_mask_columns(study.lesion.array) == [2, 3]
    assert [each.reading for each in list_reviews(directory, case.name)] == [None, None]
    saved = save_review(directory, study, create_review("c", (3, 8, {})), "synthetic")
    (updated,) = read_training_set(directory)
    assert (saved.name, saved.version, saved.readers) == (case.name, 3, 3)
    assert updated.patient == case.patient and list_mask_columns(
        load_study(**updated.inputs).lesion.array
    ) == [3]

    next(directory.glob("studies/*/0003/review.json")).write_text("{}")
    assert "corrupt" in read_training_set(directory)[0].error
    (directory / "training-set.json").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="newer version"):
        read_training_set(directory)


@pytest.mark.parametrize("is_writable", [True, False])
def test_released_training_set_opens_with_corrected_labels(tmp_path, monkeypatch, is_writable):
    """The release labelled all three studies, and every accepted lesion, as cancer."""
    directory = shutil.copytree(Path(__file__).with_name("training-set-released"), tmp_path / "set")
    released_files = read_directory_files(directory)

    def raise_os_error(*_):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    if not is_writable:
        monkeypatch.setattr(annotations, "write_atomically", raise_os_error)
    cases = sorted(read_training_set(directory), key=lambda case: case.inputs["psa"])
    studies = [load_study(**case.inputs) for case in cases]

    assert [(case.cancer, case.pirads) for case in cases] == [(False, 2), (True, 5), (True, 2)]
    columns = [list_mask_columns(study.lesion.array) for study in studies]
    assert columns == [[], [8, 9, 10, 11], [0, 1, 2, 3]]
    assert [study.age for study in studies] == [60] * 3
    assert cases[0].patient == cases[1].patient != cases[2].patient
    assert [case.has_model_lesion_mask for case in cases] == [False, True, False]
    statuses = {case.name: case.status for case in list_cases(directory)}
    assert [statuses[case.name] for case in cases] == ["no cancer", "cancer", "cancer"]
    (review,) = list_reviews(directory, cases[1].name)
    assert [finding.status for finding in review.findings] == ["accepted", "rejected", "accepted"]
    assert review.reading.lesions == (
        LesionScores(1, t2=2, dwi=2, zone="TZ"),
        LesionScores(2, t2=4, dwi="X", dce="positive", epe="definite"),
    )
    assert released_files.items() <= read_directory_files(directory).items()
