"""Follow-up from the command and from Python, on phantoms and on real cases with known growth."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from prostate_cad import InputError, cli, follow_up, load_study
from prostate_cad.io.loading import save_study
from prostate_cad.phantom import phantom
from prostate_cad.reading.follow_up.alignment import transform_points
from prostate_cad.volume import Volume
from prostate_cad.workflows.follow_up import review_follow_up
from prostate_cad.workflows.patients import group_by_patient
from support.cohort import create_small_phantom, read_directory_files
from support.visits import (
    Pose,
    compute_centroid,
    define_growth,
    export_study,
    load_real_study,
    simulate_rescan,
)

LEFT, RIGHT, FRONT = (12, 9, 0), (-12, 9, 0), (0, -11, 3)


def create_visit(*spheres):
    """A T2 with its masks; `spheres` are the centre and radius of each lesion."""
    study = create_small_phantom(0, False)
    grid, labels = study.t2.grid, np.zeros(study.t2.grid.shape, np.uint8)
    points = grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1))
    for centre, radius_mm in spheres:
        labels[np.linalg.norm(points - centre, axis=-1) < radius_mm] = 1
    return {"t2": study.t2, "gland": study.gland, "pz": study.pz, "lesion": Volume(labels, grid)}


def write_visit_table(directory, *visits):
    rows = []
    for year, visit in enumerate(visits, 2020):
        metadata = {"case": str(year), "patient": "p", "date": f"{year}-05-01"}
        overrides = {name: visit[name] for name in metadata.keys() & visit.keys()}
        study = load_study(**{name: visit[name] for name in visit.keys() - metadata.keys()})
        rows.append(metadata | overrides | save_study(study, directory / str(year), compress=False))
    with (directory / "visits.csv").open("w", newline="", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, list({name: 0 for row in rows for name in row}))
        writer.writeheader()
        writer.writerows(reversed(rows))
    return directory / "visits.csv"


def run_command(*arguments):
    with pytest.raises(SystemExit) as exit_:
        cli.main([str(argument) for argument in arguments])
    return exit_.value.code


def run_follow_up(directory, *visits):
    return follow_up(write_visit_table(directory, *visits), directory / "out")[0]["follow_up"]


def get_statuses(content):
    return [lesion["status"] for lesion in content["lesions"]]


def test_lesions_are_matched_new_and_no_longer_seen(tmp_path):
    visits = [
        create_visit((LEFT, 5), (RIGHT, 4)) | {"psa": 4},
        create_visit((LEFT, 6)) | {"psa": 6},
        create_visit((LEFT, 7), (FRONT, 4)) | {"psa": 9},
    ]
    assert (
        run_command("follow-up", write_visit_table(tmp_path, *visits), "--out", tmp_path / "out")
        == 0
    )
    content = json.loads((tmp_path / "out/p/follow-up.json").read_bytes())
    lesions = {tuple(lesion["status"]): lesion for lesion in content["lesions"]}
    grown = lesions.pop(("baseline", "matched", "matched"))
    assert lesions.pop(("not seen", "not seen", "new"))["volume_ml"][:2] == [None, None]
    (gone,) = lesions.values()
    assert gone["status"] == ["baseline", "no longer seen", "no longer seen"]
    assert gone["position_lps_mm"][2] == pytest.approx(RIGHT, abs=1)
    volumes = grown["volume_ml"]
    assert volumes == pytest.approx([4 / 3 * np.pi * r**3 for r in (0.5, 0.6, 0.7)], rel=0.12)
    assert grown["change"]["volume_ml"]["from_first"][2] == volumes[2] / volumes[0] - 1
    assert grown["change"]["volume_ml"]["from_previous"][2] == volumes[2] / volumes[1] - 1
    assert content["change"]["psa_density"]["from_first"] == pytest.approx([None, 0.5, 1.25])
    assert [visit["precise"] for visit in content["visits"]] == [None] * 3
    assert any("very same T2" in flag for flag in content["flags"])


def test_merge_compares_total_volume(tmp_path):
    apart = create_visit(((6, 9, 0), 4), ((-6, 9, 0), 4))
    content = run_follow_up(tmp_path, apart, create_visit(((6, 9, 0), 7), ((-6, 9, 0), 7)))
    assert sorted(status[1] for status in get_statuses(content)) == ["matched", "merged"]
    (lesion,) = (each for each in content["lesions"] if each["status"][1] == "matched")
    total_ml = sum(each["volume_ml"][0] for each in content["lesions"])
    change = lesion["change"]
    assert change["volume_ml"]["from_first"][1] == lesion["volume_ml"][1] / total_ml - 1
    assert change["largest_dimension_mm"]["from_first"][1] is None
    assert lesion["is_combined"]["from_first"] == [False, True]
    assert "merged or split" in (tmp_path / "out/p/report.html").read_text("utf-8")


def test_split_is_neither_new_nor_shrinkage(tmp_path):
    joined = create_visit(((6, 9, 0), 5), ((-6, 9, 0), 5), ((0, 9, 0), 2.5))
    content = run_follow_up(tmp_path, joined, create_visit(((6, 9, 0), 5), ((-6, 9, 0), 5)))
    assert get_statuses(content) == [["baseline", "matched"], ["not seen", "split"]]
    assert -0.1 < content["lesions"][0]["change"]["volume_ml"]["from_previous"][1] <= 0


@pytest.mark.parametrize("is_released_format", [False, True])
@pytest.mark.parametrize("change", ["none", "later mask", "baseline mask", "added", "baseline"])
def test_precise_score_is_withdrawn_when_its_visits_change(change, is_released_format, tmp_path):
    small, large = create_visit((LEFT, 4)), create_visit((LEFT, 6))
    visits = [small, small]
    run_follow_up(tmp_path, *visits)
    review_follow_up(tmp_path / "out/p", {"reader": "AB", "precise": {"2021": 3}})
    path = tmp_path / "out/p/review.json"
    if is_released_format:
        stored = json.loads(path.read_bytes())
        del stored["history"], stored["scored_by"]
        for snapshot in stored["seen"].values():
            del snapshot["volumes_ml"]
        path.write_text(json.dumps(stored))
    visits = {
        "none": visits,
        "later mask": [small, large],
        "baseline mask": [large, small],
        "added": [small, create_visit((LEFT, 4), (RIGHT, 4))],
        "baseline": [*visits, small | {"date": "2019-05-01"}],
    }[change]
    content = run_follow_up(tmp_path, *visits)
    assert content["visits"][-1]["precise"] == ("3" if change == "none" else None)
    assert any("not applied" in flag for flag in content["flags"]) == (change != "none")
    assert json.loads(path.read_bytes())["precise"] == {"2021": "3"}


def test_precise_score_keeps_its_reader_and_replaced_reviews_are_kept(tmp_path):
    directory = tmp_path / "out/p"
    run_follow_up(tmp_path, create_visit((LEFT, 4)), create_visit((LEFT, 5)))
    for options, expected in (
        (("--reader", "AB", "--precise", 3), "Given by AB"),
        (("--reader", "CD", "--pair", "1,1"), "Given by AB"),
        (("--reader", "CD", "--precise", 3), "Given by CD"),
    ):
        assert run_command("review-follow-up", directory, *options) == 0
        assert expected in (directory / "report.html").read_text("utf-8")
    history = json.loads((directory / "review.json").read_bytes())["history"]
    assert [review["scored_by"]["2021"]["reader"] for review in history] == ["AB", "AB"]


def test_unassessed_location_is_not_reported_as_resolved(tmp_path):
    study = phantom(pixel_mm=1, field_mm=80, lesion_centre_mm=(0, -9, 9), lesion_radius_mm=6)
    images = {"t2": study.t2, "gland": study.gland, "pz": study.pz}
    below = np.flatnonzero(study.adc.grid.to_lps([[n, 0, 0] for n in range(99)])[:, 2] < 3)
    box = (slice(0, below[-1] + 1), *(slice(0, n) for n in study.adc.grid.shape[1:]))
    short = images | {"adc": study.adc.crop(box), "high_b": study.high_b.crop(box)}
    content = run_follow_up(tmp_path, short, images | {"lesion": study.lesion}, short)
    assert ["not assessed", "first assessed", "not assessed"] in get_statuses(content)
    assert any(flag.startswith("Visit 3") for flag in content["flags"])
    assert any("2 by the reader" in flag for flag in content["flags"])


def test_review_persists_and_applies_only_to_its_masks(tmp_path, capsys):
    first, directory = create_visit((LEFT, 5)), tmp_path / "out/p"
    before = run_follow_up(tmp_path, first, create_visit((RIGHT, 5)))
    assert get_statuses(before) == [["baseline", "no longer seen"], ["not seen", "new"]]
    options = ("--pair", "1,1", "--precise", "3-v", "--reader", "<b>AB")
    assert run_command("review-follow-up", directory, *options) == 0
    page = (directory / "report.html").read_text("utf-8")
    assert "PRECISE 3-V" in page and "&lt;b&gt;AB" in page and "paired by the reader" in page
    kept = run_follow_up(tmp_path, first, create_visit((RIGHT, 5)), create_visit((RIGHT, 6)))
    assert get_statuses(kept) == [["baseline", "matched", "matched"]]
    assert [visit["precise"] for visit in kept["visits"]] == [None, "3-V", None]
    unpaired = review_follow_up(directory, {"pairs": [{"2021": 1, "2022": None}]})
    assert ["not seen", "new", "no longer seen"] in get_statuses(unpaired)
    assert ["not seen", "not seen", "new"] in get_statuses(unpaired)

    saved = (directory / "review.json").read_bytes()
    for review in (
        {"pairs": [{"2020": 7}]},
        {"pairs": [{"2020": 1, "2021": 1}, {"2020": 1}]},
        {"pairs": [{"1999": 1}]},
        {"pairs": [{"2020": None}]},
        {"precise": {"2020": 3}},
        {"precise": {"2021": 6}},
        {"score": 4},
    ):
        with pytest.raises(InputError):
            review_follow_up(directory, review)
    assert run_command("review-follow-up", directory, "--pair", "1") == 2
    redrawn = run_follow_up(tmp_path, first, create_visit((FRONT, 5)), create_visit((FRONT, 6)))
    assert ["not seen", "new", "matched"] in get_statuses(redrawn)
    assert (
        "not applied" in redrawn["flags"][0] and (directory / "review.json").read_bytes() == saved
    )


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"date": ""}, "no date"),
        ({"date": "2020-05-01"}, "same date"),
        ({"date": "3/4/21"}, "date"),
        ({"patient": "q"}, "different patients"),
        ({"patient": ""}, "no patient"),
    ],
)
def test_rejects_visits_without_order_or_common_patient(second, message, tmp_path, capsys):
    table = write_visit_table(tmp_path, create_visit(), create_visit() | second)
    assert run_command("follow-up", table, "--out", tmp_path / "out") == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_invalid_visit_is_excluded_and_failed_patient_is_archived(tmp_path):
    table = write_visit_table(tmp_path, create_visit(), create_visit(), create_visit())
    next((tmp_path / "2022").glob("t2*")).write_text("damaged")
    assert run_command("follow-up", table, "--out", tmp_path / "out") == 1
    page = (tmp_path / "out/p/report.html").read_text("utf-8")
    assert "2022-05-01) is left out" in page and str(tmp_path) not in page
    next((tmp_path / "2021").glob("t2*")).write_text("damaged")
    assert run_command("follow-up", table, "--out", tmp_path / "out") == 2
    assert not (tmp_path / "out/p/follow-up.json").exists()


def test_dicom_tree_is_grouped_by_headers_without_identifiers_in_output(data, tmp_path, capsys):
    tree, out = tmp_path / "tree", tmp_path / "out"
    study = load_real_study(data, 14)
    grown = simulate_rescan(
        study, Pose.sample(study.gland, 1, growth=define_growth(study.lesion, 2.5)), 1
    )
    export_study(load_study(**grown), tree / "a", "Abel", "20230611")
    export_study(study, tree / "b", "Abel", "20210309")
    export_study(study, tree / "c", "Baker")
    assert run_command("follow-up", tree, "--out", out) == 0
    assert "only one study" in capsys.readouterr().err
    (content,) = (json.loads(path.read_bytes()) for path in out.glob("*/follow-up.json"))
    assert [(v["title"], v["days"]) for v in content["visits"]] == [("2021", 0), ("2023", 824)]
    assert content["lesions"][0]["change"]["volume_ml"]["from_first"][1] > 0.5
    for path, text in read_directory_files(out).items():
        assert not any(word in text + bytes(path) for word in (b"Abel^", b"ID-Abel", b"2021-03"))

    export_study(study, tree / "early", "Abel", "20190101")
    assert group_by_patient(tree, out)[0].name == content["patient"]

    (table := tmp_path / "two.csv").write_text("case,patient,dicom\na,p,tree/a\nc,p,tree/c")
    assert run_command("follow-up", table, "--out", out) == 2
    assert "of different patients" in capsys.readouterr().err
    for name in ("d", "e"):
        export_study(study, tmp_path / "nameless" / name, name, PatientID="", PatientName="")
    with pytest.raises(InputError, match="only one study"):
        follow_up(tmp_path / "nameless", out)


def test_different_patient_with_same_name_is_flagged(tmp_path):
    other = create_visit() | {"age": 75}
    larger = np.diag([1.3, 1.2, 1.1, 1])
    for name in ("t2", "gland", "pz", "lesion"):
        other[name] = replace(other[name], grid=other[name].grid.apply_transform(larger))
    flags = run_follow_up(tmp_path, create_visit() | {"age": 60}, other)["flags"]
    assert sum("same patient" in flag for flag in flags) == 2


@pytest.mark.parametrize(("number", "factor"), [(12, 2.0), (14, 0.5)])
def test_recovers_growth_of_transformed_real_case(number, factor, data, tmp_path):
    study = load_real_study(data, number)
    table = np.eye(4)
    table[:3, :3] = Rotation.from_rotvec((12, -5, 8), degrees=True).as_matrix()
    table[:3, 3] = (25, -40, 110)
    pose = Pose.sample(study.gland, 3, (8, 4, 4), 2, define_growth(study.lesion, factor))
    later = simulate_rescan(study, pose, 3, table, field_mm=15)
    visits = [{"study": study}, later]
    rows = [
        v | {"case": n, "patient": "p", "date": f"202{n}-01-01"} for n, v in enumerate(visits, 1)
    ]
    (outcome,) = follow_up(rows, tmp_path)
    assert not outcome["message"]
    content = outcome["follow_up"]
    (lesion,) = content["lesions"]
    assert lesion["volume_ml"][1] / lesion["volume_ml"][0] == pytest.approx(factor, rel=0.15)
    assert lesion["adc_median"][1] == pytest.approx(lesion["adc_median"][0], rel=0.15)
    back = transform_points(
        compute_centroid(later["lesion"]), np.array(content["visits"][1]["to_first_lps"])
    )
    assert np.linalg.norm(back - compute_centroid(study.lesion)) < 3
    assert not content["flags"]


def test_stored_findings_are_followed_without_detection(tmp_path):
    rows = [
        {"case": n, "patient": "p", "date": f"202{n}-01-01", "findings_of": "a model"}
        | {"study": load_study(**create_visit((LEFT, 3 + n)))}
        for n in (1, 2)
    ]
    content = follow_up(rows, tmp_path)[0]["follow_up"]
    assert [visit["lesions_from"] for visit in content["visits"]] == ["model", "model"]
    assert get_statuses(content) == [["baseline", "matched"]]


def test_one_id_with_two_names_and_birth_dates_is_not_compared(tmp_path):
    for name, born, date in (("A", "19560312", "20200101"), ("B", "19570901", "20220101")):
        study = create_small_phantom(0, False)
        export_study(
            study, tmp_path / "tree" / name, name, date, PatientID="X", PatientBirthDate=born
        )
    with pytest.raises(InputError, match="of different patients"):
        follow_up(tmp_path / "tree", tmp_path / "out")
