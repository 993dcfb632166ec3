import errno
import os
import time
from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prostate_cad.cohort import dataset, feature_cache, validation
from prostate_cad.cohort.compare import compare
from prostate_cad.cohort.experiments import create_method_experiments, parse_settings
from prostate_cad.cohort.train import train
from prostate_cad.common.errors import InputError
from prostate_cad.execution import cache
from prostate_cad.io.annotations import Finding, Review, save_review
from prostate_cad.io.hashing import hash_image
from prostate_cad.loading import load_study
from prostate_cad.methods.baseline import Baseline
from prostate_cad.methods.fusion import Fusion
from prostate_cad.methods.registry import load_model
from prostate_cad.volume import Volume
from support.cohort import create_small_phantom, replace_case_inputs, write_case


@pytest.fixture
def extracted_studies(monkeypatch):
    """The studies whose baseline features are computed."""
    studies, original = [], Baseline.preprocess
    monkeypatch.setattr(Baseline, "preprocess", lambda m, s: studies.append(s) or original(m, s))
    return studies


def test_card_counts_training_and_excluded_cases(cases, tmp_path):
    excluded = {}
    unusual = [
        replace_case_inputs(cases[5], lesion=None),
        replace(replace_case_inputs(cases[6], lesion=None), cancer=False),
        replace(cases[7], cancer=True),
        replace_case_inputs(cases[4], adc=None, high_b=None),
    ]
    train(
        [*cases[:4], *unusual],
        "baseline",
        tmp_path / "m.npz",
        jobs=1,
        on_left_out=excluded.setdefault,
    )
    card = load_model(tmp_path / "m.npz").card
    assert "no label" in excluded["case-6"] and "no lesion mask" in excluded["case-8"]
    assert "needs diffusion" in excluded["case-5"]
    training, validated = card["training"], card["validation"]
    assert (training["patients"], training["with_cancer"], training["left_out"]) == (5, 4, 3)
    assert validated["protocol"] == "leave one patient out" and validated["voxel_auc"] > 0.9
    assert card["name"] == "m" and not card["at_chance"] and "case-" not in str(card)
    scaled = create_small_phantom(1).t2
    assert hash_image(Volume(4 * scaled.array, scaled.grid)) in training["patient_hashes"]


def test_invalid_rows_fail_before_extraction_unless_skipped(cases, tmp_path, extracted_studies):
    invalid = replace(cases[0], error="the t2 file x does not exist.", location="t.csv, row 2")
    with pytest.raises(InputError, match=r"row 2 \(case-1\): the t2 file"):
        train([invalid, *cases[1:]], "baseline", jobs=1, cache=tmp_path)
    (tmp_path / "cases.csv").write_text("a table")
    for out in (tmp_path / "cases.csv", tmp_path / "cases.csv" / "m.npz"):
        with pytest.raises(InputError, match=r"not a model|cannot be written"):
            train(cases, "baseline", out, jobs=1, cache=tmp_path)
    assert not extracted_studies
    unreadable = [replace_case_inputs(cases[0], t2=tmp_path / "cases.csv"), *cases[1:4]]
    with pytest.raises(InputError, match=r"case-1: .*cases\.csv"):
        train(unreadable, "baseline", jobs=1)
    model = train(unreadable, "baseline", jobs=1, skip_unusable=True, validate=False)
    assert model.card["training"]["left_out"] == 1 and model.card["validation"] is None


def test_feature_cache_is_keyed_by_content_and_settings(cases, tmp_path, extracted_studies):
    def train_and_hash(cases, **options):
        extracted_studies.clear()
        return train(cases, "baseline", jobs=1, cache=tmp_path, folds=2, **options).hash

    first = train_and_hash(cases[:5])
    assert len(extracted_studies) == 5 and all(study.lesion is None for study in extracted_studies)
    assert train_and_hash(cases[:5]) == first and not extracted_studies
    assert (tmp_path / "features").stat().st_mode & 0o077 == 0
    edited = write_case(create_small_phantom(1), tmp_path / "edited")
    train_and_hash([edited, *cases[1:5]])
    assert not extracted_studies
    write_case(create_small_phantom(1, False), tmp_path / "edited")
    assert train_and_hash([edited, *cases[1:5]]) != first and len(extracted_studies) == 1
    train_and_hash(cases[:2], settings={"smoothing_mm": 3.0}, validate=False)
    assert len(extracted_studies) == 2


@pytest.mark.parametrize("suffix", ["npy", "npz", "json"])
def test_corrupt_cache_entry_is_recomputed(cases, tmp_path, extracted_studies, suffix):
    first = train(cases[:2], "baseline", jobs=1, cache=tmp_path, validate=False)
    path = next((tmp_path / "features").glob(f"*.{suffix}"))
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    feature_cache._load_entry.cache_clear()
    assert train(cases[:2], "baseline", jobs=1, cache=tmp_path, validate=False).hash == first.hash
    assert len(extracted_studies) == 3


def test_cache_deletes_only_its_expired_entries(cases, tmp_path):
    train(cases[:2], "baseline", jobs=1, cache=tmp_path, validate=False)
    directory = tmp_path / "features"
    (directory / "notes.json").touch()
    for path in directory.iterdir():
        os.utime(path, (0, time.time() - (cache.RETENTION_DAYS + 1) * 86400))
    assert [path.name for path in cache.open_cache(tmp_path).iterdir()] == ["notes.json"]


def test_full_disk_preserves_existing_model(cases, model, tmp_path, monkeypatch):
    out = tmp_path / "m.npz"
    out.write_bytes(model.read_bytes())

    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        train(cases[1:5], "baseline", out, jobs=1, validate=False)
    assert out.read_bytes() == model.read_bytes() and list(tmp_path.iterdir()) == [out]


def test_training_folds_exclude_test_patient(cases, monkeypatch):
    trained, original = [], validation.fit_model
    monkeypatch.setattr(
        validation,
        "fit_model",
        lambda m, e: trained.append({x.name for x in e}) or original(m, e),
    )
    linked = [replace(case, patient="same") for case in cases[:2]]
    models = validation.held_out_models(
        [*linked, *cases[2:5], replace_case_inputs(cases[2], "copy")], "baseline", jobs=1
    )
    all_names = set(models)
    held_out = [{"case-1", "case-2"}, {"case-3", "copy"}, {"case-4"}, {"case-5"}]
    assert [all_names - names for names in trained] == held_out
    assert models["case-3"] is models["copy"] is not models["case-4"]


def test_adapted_model_is_not_validated_on_parent_patients(cases, monkeypatch):
    parent = Fusion().load_parent()
    hashes = [hash_image(create_small_phantom(seed).t2) for seed in range(1, 5)]
    for seen, adapts, scored in ((hashes[:1], True, 4), (hashes, False, 5)):
        other = parent.update_card(training={"patient_hashes": seen})
        monkeypatch.setattr(Fusion, "load_parent", lambda self, p=other: p if self.adapt else None)
        card = train(cases[:5], "fusion", jobs=1, folds=2).card
        assert (card["settings"]["adapt"], card["validation"]["patients"]) == (adapts, scored)
        assert ("BY-NC" in card["licence"]) == adapts


def test_retrain_from_training_set_and_compare(cases, model, tmp_path):
    for case in cases:
        study = load_study(**case.inputs)
        findings = [Finding(study.lesion)] if study.lesion.array.any() else []
        is_reviewed = case.name != "case-8"
        review = Review("a", findings, no_lesion=is_reviewed and not findings)
        save_review(tmp_path / "set", study, review)
    new = train(tmp_path / "set", "baseline", tmp_path / "new.npz", jobs=1, validate=False)
    assert new.card["training"]["patients"] == 7
    result = compare(tmp_path / "set", tmp_path / "new.npz", model, jobs=1)
    assert (result["patients"], result["with_cancer"]) == (2, 1) and "too few" in result["verdict"]
    assert "refitted" in result["new"]["name"] and result["current"]["name"] == "site"
    with pytest.raises(InputError, match="all used in training"):
        compare(cases[1:6], new, model, jobs=1)
    blurred = train(cases[:2], "baseline", settings={"smoothing_mm": 30.0}, jobs=1, validate=False)
    summary = compare(cases, blurred, jobs=1)["verdict"]
    assert "is worse" in summary or "keep the current" in summary
    assert "of 5 cancers, against 5" in summary


@settings(max_examples=200)
@given(st.text('[]{},"=-.e19Na ') | st.text())
def test_any_setting_is_valid_or_raises_input_error(value):
    with suppress(InputError):
        (experiment, *_) = create_method_experiments(
            ["baseline"], [], *parse_settings([f"pixel_mm={value}"])
        )
        assert 0 < experiment.method.pixel_mm < 100


def test_parse_settings():
    texts = [
        "window=5,7",
        "classifier=lda",
        "adapt=off",
        "b-values=[0, 100]",
        "k=1",
        "k=3",
        "c=a,b",
    ]
    assert parse_settings(texts) == (
        {"classifier": "lda", "adapt": False, "b_values": [0, 100]},
        {"window": [5, 7], "k": [1, 3], "c": ["a", "b"]},
    )
    for invalid in (["window"], ["=3"], ["window=5,7"]):
        with pytest.raises(InputError):
            parse_settings(invalid, allow_sweep=False)
    with pytest.raises(InputError, match="no setting"):
        create_method_experiments(["textons", "baseline"], [], {"windw": 5}, {})


@pytest.mark.parametrize(
    ("method", "available_inputs", "variant"),
    [
        ("tfm", ["t2 diffusion multi_b"] * 2, "multi-b"),
        ("tfm", ["t2 diffusion multi_b", "t2 diffusion", "t2"], "adc"),
        ("radiomic-svm", ["t2 diffusion", "t2"], "t2"),
        ("tfm:multi-b", ["t2 diffusion"], "multi-b"),
    ],
)
def test_default_variant_fits_most_cases(method, available_inputs, variant):
    (experiment,) = create_method_experiments(
        [method], [available.split() for available in available_inputs], {}, {}
    )
    assert experiment.method.variant == variant


def test_patients_are_linked_through_names_and_images(cases):
    chain = [replace(case, patient=name) for case, name in zip(cases, "abbcd", strict=False)]
    assert dataset._link_patients(chain, list("xxyyz")) == list("aaaad")
