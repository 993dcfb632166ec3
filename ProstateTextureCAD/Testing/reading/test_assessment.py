import json
from dataclasses import fields, replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prostate_cad import InputError, load_study
from prostate_cad.common.pirads import derive_category
from prostate_cad.common.reading import LesionScores, Reading, parse_reading, read_reading
from prostate_cad.reading.assessment import assess_reading
from support.results import add_reading, create_result, create_sphere_mask, get_small_phantom

# The categories of PI-RADS v2.1, by T2 score (rows) and DWI score (columns).
CATEGORY_TABLES = {
    ("PZ", "negative"): ["12345"] * 5,
    ("PZ", None): ["12345"] * 5,
    ("PZ", "positive"): ["12445"] * 5,
    **{
        ("TZ", dce): ["11111", "22233", "33334", "44444", "55555"]
        for dce in ("negative", None, "positive")
    },
}
GLAND, PZ = get_small_phantom().gland.array, get_small_phantom().pz.array
PZ_MASK, TZ_MASK = get_small_phantom().lesion.array & PZ, create_sphere_mask((8, -4, 0), 4)
LARGE_TZ_MASK = create_sphere_mask((0, -2, 0), 11) & GLAND & ~PZ
LARGE_PZ_MASK = create_sphere_mask((8, 12, 0), 13) & PZ


def assess(lesions, *masks, **keys):
    reading = {"reader": "AB", "lesions": lesions, **keys}
    return assess_reading(add_reading(create_result(get_small_phantom()), reading, *masks))


def create_border_mask(pz_fraction):
    """Return a lesion across the PZ's inner border with this fraction of its voxels in the PZ."""
    candidates = [create_sphere_mask((10, y, 0), 4) & GLAND for y in np.arange(0, 14, 0.25)]
    return min(candidates, key=lambda mask: abs(PZ[mask].mean() - pz_fraction))


def test_derive_category_matches_pirads_tables():
    for (zone, dce), t2, dwi in product(CATEGORY_TABLES, range(1, 6), range(1, 6)):
        assert derive_category(zone, t2, dwi, dce) == int(
            CATEGORY_TABLES[zone, dce][t2 - 1][dwi - 1]
        )


def test_derive_category_with_extension_missing_scores_and_unknown_zone():
    assert [derive_category("PZ", 2, dwi, epe="definite") for dwi in (3, 4)] == [3, 5]
    assert [derive_category("TZ", t2, 4, epe="definite") for t2 in (3, 4)] == [4, 5]
    assert derive_category("PZ", 4, 4, epe="possible") == 4
    assert [derive_category("PZ", 3, "X", dce) for dce in ("negative", "positive")] == [3, 4]
    assert [derive_category(*s) for s in (("TZ", 4), ("PZ", "X", 2), (None, 4, 4))] == [4, 2, 4]
    underivable = [("PZ", 4), ("TZ", 3), ("TZ", "X", 5), ("PZ", 4, "X", "X"), (None, 2, 4)]
    for scores in underivable:
        with pytest.raises(InputError):
            derive_category(*scores)


def test_measured_zone_selects_table_and_index_lesion_is_listed_first():
    scores = {"t2": 2, "dwi": 3, "dce": "positive"}
    assessment = assess(
        [{"label": "drawn 2", **scores}, {"label": 1.0, **scores}], TZ_MASK, PZ_MASK
    )
    assert [(each.title, each.scoring_table) for each in assessment.lesions] == [
        ("Lesion 2, PI-RADS 4", "PZ"),
        ("Lesion 1, PI-RADS 2", "TZ"),
    ]
    assert assessment.impression.startswith("PI-RADS 4: clinically significant cancer is likely.\n")
    assert "in the peripheral zone (left mid PZ" in assessment.impression.splitlines()[1]


def test_lesion_numbers_do_not_depend_on_scores_or_entry_order():
    for categories, order in product(((3, 5), (5, 3)), (1, -1)):
        entries = [{"label": n, "pirads": c} for n, c in enumerate(categories, 1)][::order]
        lesions = assess(entries, TZ_MASK, PZ_MASK).lesions
        assert {each.number: each.measured.zone for each in lesions} == {1: "TZ", 2: "PZ"}
    entries = [{"label": 1, "pirads": 3}, {"label": 2, "pirads": 4, "number": 1}]
    assert [each.number for each in assess(entries, TZ_MASK, PZ_MASK).lesions] == [1, 2]


@pytest.mark.parametrize("pz_fraction", [0.4, 0.6])
def test_doubtful_zone_needs_confirmation_if_it_changes_the_category(pz_fraction):
    mask, scores = create_border_mask(pz_fraction), {"t2": 3, "dwi": 4}
    with pytest.raises(InputError, match="Confirm its zone"):
        assess([scores], mask)
    assert assess([{"t2": 4, "dwi": 4}], mask).pirads == 4
    for zone, category in (("PZ", 4), ("TZ", 3)):
        (lesion,) = assess([scores | {"zone": zone}], mask).lesions
        assert (lesion.pirads, lesion.measured.zone) == (category, zone)
        assert zone in lesion.measured.sectors[0]


def test_reader_zone_selects_the_first_sector():
    (lesion,) = assess([{"t2": 2, "dwi": 4, "zone": "pz"}], TZ_MASK).lesions
    assert lesion.pirads == 4 and lesion.measured.sectors[0].startswith("left mid PZ")


def test_central_zone_and_stroma_are_named_with_their_scoring_table():
    scores = {"t2": 3, "dwi": 4, "zone": "AFS"}
    for table, expected in ((None, ("TZ", 3)), ("PZ", ("PZ", 4))):
        assessment = assess([scores | {"scoring_table": table}], TZ_MASK)
        (lesion,) = assessment.to_json()["lesions"]
        assert (lesion["scoring_table"], lesion["pirads"]) == expected
        assert lesion["zone"] == "AFS" and lesion["sectors"][0].endswith("AFS")
        assert "anterior fibromuscular stroma" in assessment.draft
    assert (
        "central zone (left base CZ"
        in assess([scores | {"zone": "CZ"}], create_sphere_mask((5, 5, 12), 3)).draft
    )


def test_automatic_zone_that_changes_the_category_is_noted():
    result = create_result(replace(get_small_phantom(), automatic=("pz",)))
    for entry, expected_count in (({"t2": 2}, 1), ({"t2": 4}, 0), ({"t2": 2, "zone": "TZ"}, 0)):
        reading = {"reader": "AB", "lesions": [entry | {"dwi": 4}]}
        notes = assess_reading(add_reading(result, reading, TZ_MASK)).notes
        assert sum("table it would be PI-RADS 4" in note for note in notes) == expected_count


def test_reader_text_and_category_are_kept_apart_from_generated_ones():
    assessment = assess([{"t2": 4, "dwi": 4, "pirads": 2}], PZ_MASK, impression="Lesion 3: BPH.")
    assert (assessment.pirads, assessment.lesions[0].derived_pirads) == (2, 4)
    assert assessment.impression == "Lesion 3: BPH." and "PI-RADS 2" in assessment.draft
    assert any("mentions lesion 3" in note for note in assessment.notes)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, 1),
        ({"pirads": 2}, 2),
        ({"pirads": "x"}, "X"),
        ({"pi_qual": 1}, "X"),
        ({"inadequate_sequences": ["DWI"]}, "X"),
    ],
)
def test_study_without_lesions_has_a_category(keys, expected):
    assessment = assess([], **keys)
    assert assessment.pirads == expected
    assert assessment.draft.startswith("No suspicious lesion.") == (expected != "X")


def test_inadequate_dwi_applies_to_every_lesion():
    assessment = assess([{"t2": 3, "dce": "+"}], PZ_MASK, inadequate_sequences=["dwi"])
    assert (assessment.pirads, assessment.protocol) == (4, "multiparametric")
    assert "DWI inadequate" in assessment.draft


@pytest.mark.parametrize(
    ("entry", "mask", "category", "expected_category"),
    [
        ({"dwi": 4}, LARGE_PZ_MASK, 4, 5),
        ({"t2": 3, "dwi": 4}, LARGE_TZ_MASK, 3, 4),
        ({"t2": 3, "dwi": 5}, TZ_MASK, 4, 3),
        ({"t2": 4, "dwi": "X", "dce": "-"}, LARGE_PZ_MASK, 4, 5),
        ({"t2": 4, "dwi": "X", "pirads": 4}, LARGE_PZ_MASK, 4, 5),
        ({"pirads": 5}, TZ_MASK, 5, 4),
        ({"t2": 4, "dwi": 3, "dce": "+"}, LARGE_PZ_MASK, 4, None),
        ({"t2": 3, "dwi": 5}, LARGE_TZ_MASK, 4, None),
        ({"t2": 5, "epe": True}, TZ_MASK, 5, None),
    ],
)
def test_size_is_noted_exactly_where_it_changes_the_category(
    entry, mask, category, expected_category
):
    assessment = assess([entry], mask)
    assert assessment.pirads == category
    endings = [note[-10:] for note in assessment.notes if " mm" in note]
    assert endings == ([f"PI-RADS {expected_category}."] if expected_category else [])


@pytest.mark.parametrize(
    ("semi_axes_mm", "plane"), [((4, 4, 4), "axial"), ((8, 3, 4), "axial"), ((3, 4, 10), None)]
)
def test_size_is_axial_and_names_the_plane_of_a_larger_one(semi_axes_mm, plane):
    grid = get_small_phantom().image.grid
    points = grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1))
    mask = np.linalg.norm((points - (2, -3, 0)) / semi_axes_mm, axis=-1) <= 1
    size = assess([{"pirads": 3}], mask).lesions[0].size
    assert size.axial_mm == pytest.approx(2 * max(semi_axes_mm[:2]), abs=1.2)
    assert size.max_mm == pytest.approx(2 * max(semi_axes_mm), abs=2)
    assert size.max_plane in ([plane] if plane else ["sagittal", "coronal"])
    assert str(size).endswith(f"mm {size.max_plane}")


def test_other_inconsistencies_are_noted():
    assert "yet is PI-RADS 3" in assess([{"pirads": 3, "epe": True}], TZ_MASK).notes[0]
    assert "2 separate pieces" in assess([{"pirads": 3}], TZ_MASK | PZ_MASK).notes[0]
    assert "cannot rule out" in assess([], pi_qual=1, pirads=1).notes[0]


def test_draft_lists_its_problems_instead_of_raising():
    entries = [{"label": 1}, {"label": 2, "dwi": 4}]
    assessment = assess(entries, TZ_MASK, PZ_MASK, signed=False, reader=None)
    assert [(each.number, each.pirads) for each in assessment.lesions] == [(2, 4), (1, None)]
    assert assessment.pirads is None and assessment.reading.date is None
    (problem,) = assessment.problems
    assert problem.startswith("Lesion 1") and "needs the T2 score" in problem


@pytest.mark.parametrize(
    ("lesions", "masks", "keys", "message"),
    [
        ([], [], {"reader": " "}, 'needs "reader"'),
        (None, [], {}, 'needs "lesions"'),
        ([], [], {"date": "4/3/26"}, "YYYY-MM-DD"),
        ([], [], {"pirads": 4}, "lists no lesion"),
        ([], [], {"label": "\0"}, "cannot be printed"),
        ([], [], {"pi_qual": 4}, "one of 1, 2, 3"),
        ([], [], {"signed": "no"}, "true or false"),
        ([], [], {"conclusion": "Normal."}, 'unknown key "conclusion"'),
        ([], [], {"Lesions": [{"pirads": 5}]}, "twice"),
        ([], [], {"seminal_vesicles": "left"}, "vesicles are invaded"),
        ([], [PZ_MASK], {}, "does not list label 1"),
        ([{"pirads": 4}], [], {}, "none is segmented"),
        ([{"pirads": 4}], [PZ_MASK], {"pirads": 3}, "highest lesion is 4"),
        ([{"pirads": 4}], [PZ_MASK], {"pirads": "X"}, "highest lesion is 4"),
        ([{"pirads": 4}], [PZ_MASK, TZ_MASK], {}, 'no "label"'),
        ([{"label": 3, "pirads": 4}], [PZ_MASK], {}, "has the labels 1.$"),
        ([{"label": 1, "pirads": 4}] * 2, [PZ_MASK, TZ_MASK], {}, "twice"),
        ([{"number": 2}] * 2, [PZ_MASK, TZ_MASK], {}, '2 lesions with "number": 2'),
        ([{"label": 1, "pirads": 4}], [PZ_MASK, TZ_MASK], {}, "does not list label 2"),
        ([{"t2": 4}], [PZ_MASK], {}, "needs the DWI score"),
        ([{"dwi": 6}], [PZ_MASK], {}, "one of 1, 2, 3, 4, 5, X"),
        ([{"dwi": 3.5}], [PZ_MASK], {}, "one of 1"),
        ([{"dwi": True}], [PZ_MASK], {}, "one of 1"),
        ([{"dwi": 3, "dce": "yes"}], [PZ_MASK], {}, "positive, negative"),
        ([{"dwi": 3, "dec": "positive"}], [PZ_MASK], {}, 'mean "dce"'),
        ([{"dwi": 3, "contrast": "positive"}], [PZ_MASK], {}, 'mean "dce"'),
        ([{"dwi": 4, "extraprostatic_extension": True}], [PZ_MASK], {}, 'mean "epe"'),
        ([{"dwi": 3, "dce": "+"}], [PZ_MASK], {"protocol": "biparametric"}, "has a DCE score"),
        ([{"dwi": 3}], [PZ_MASK], {"inadequate_sequences": "dwi"}, "has a DWI score"),
        ([{"dwi": 4, "zone": "PZ", "scoring_table": "TZ"}], [PZ_MASK], {}, "choice of table"),
        ([{"dwi": 4, "scoring_table": "TZ"}], [PZ_MASK], {}, "lies in the PZ: only"),
        ([{"pirads": 4, "zone": "CZ"}], [TZ_MASK], {}, "cannot be CZ"),
        (
            [{"pirads": 4, "zone": "PZ"}],
            [create_sphere_mask((-35, -30, 0), 3)],
            {},
            "mm outside the gland",
        ),
        ([4], [PZ_MASK], {}, "JSON object"),
    ],
)
def test_invalid_reading_is_rejected_with_its_cause(lesions, masks, keys, message):
    with pytest.raises(InputError, match=message):
        assess(lesions, *masks, **keys)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"reader": "AB", "lesions": [{"pirads": 5}], "lesions": []}', '"lesions" twice'),
        ('{"reader": "AB", "lesions": [{"t2": 5, "T2": 2}]}', '"T2" twice'),
        ('{"reader": "AB", "lesions": [],}', "not a JSON file"),
        pytest.param(" " * 1_000_001, "size limit", id="too large"),
    ],
)
def test_invalid_reading_file_is_rejected(tmp_path, text, message):
    (tmp_path / "reading.json").write_text(text)
    with pytest.raises(InputError, match=message):
        load_study(t2=get_small_phantom().t2, reading=tmp_path / "reading.json")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_reading_file_encodings(tmp_path, encoding):
    (tmp_path / "reading.json").write_text('{"Reader": "Ærø", "lesions": []}', encoding)
    assert read_reading(tmp_path / "reading.json") == Reading("Ærø", signed=True)


KEYS = st.sampled_from([field.name for field in (*fields(Reading), *fields(LesionScores))])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 6) | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=6,
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.dictionaries(KEYS, VALUES, max_size=2), st.dictionaries(KEYS, VALUES, max_size=2))
def test_any_json_round_trips_or_raises_input_error(study_keys, entry):
    try:
        reading = parse_reading({"reader": "AB", "lesions": [entry]} | study_keys)
    except InputError as error:
        assert "reading" in str(error)
    else:
        assert parse_reading(json.loads(json.dumps(reading.to_json()))) == reading
