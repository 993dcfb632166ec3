"""The order and triage statuses of a worklist, and its page in a browser."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from prostate_cad.workflows.case_results import THUMBNAIL_FILENAME
from prostate_cad.workflows.worklist_page import (
    build_worklist_entry,
    render_worklist,
    sort_by_suspicion,
)
from support.browser import CHROMIUM, run_browser_script

MARKUP = "<img src=x onerror=\"document.title='ran'\"></td></script>"


def create_entry(case_name, score, message="", **changes):
    findings = {"patient_score": score, "status": "clear", "headline": "Any text.", "flags": []}
    findings |= {"lesions": [], "drawn_lesions": []} | changes
    return build_worklist_entry(case_name, "done", message, findings) | {"has_thumbnail": True}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "clear"),
        ({"reading": {"pirads": 2}}, "clear"),
        ({"reading": {"pirads": "X"}}, "doubtful"),
        ({"status": "indeterminate", "headline": "No suspicious region."}, "doubtful"),
        ({"patient_score": None}, "doubtful"),
        ({"message": "3 instances were refused."}, "doubtful"),
        ({"drawn_lesions": [{}]}, "doubtful"),
        ({"status": "suspicious", "lesions": [{"score": 0.3}]}, "findings"),
        ({"reading": {"pirads": 4}}, "findings"),
        ({"reading": {"pirads": 2, "signed": False}, "drawn_lesions": [{}]}, "doubtful"),
    ],
)
def test_triage_status_is_clear_only_for_scored_clear_result(changes, expected):
    entry = create_entry("a", 0.1, risk_group="low", **changes)
    assert entry["verdict"] == expected
    page = render_worklist(sort_by_suspicion([entry]))
    assert f'<tr class="{expected}"' in page
    assert ("risk group: low" in page) == (expected != "doubtful")


@given(st.lists(st.none() | st.floats(0, 1) | st.sampled_from(["failed", "pending"])))
def test_scores_descend_and_unscored_studies_precede_clear_ones(outcomes):
    entries = [
        build_worklist_entry("a", outcome)
        if isinstance(outcome, str)
        else create_entry("a", outcome)
        for outcome in outcomes
    ]
    scores = [entry["patient_score"] for entry in sort_by_suspicion(entries)]
    known = sorted((outcome for outcome in outcomes if isinstance(outcome, float)), reverse=True)
    assert scores == [None] * (len(outcomes) - len(known)) + known


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_page_sorts_and_filters_2000_studies_and_escapes_text(tmp_path):
    top_name = "#1 & 100% ü'"
    (tmp_path / top_name).mkdir()
    Image.new("L", (16, 16)).save(tmp_path / top_name / THUMBNAIL_FILENAME)
    entries = [
        *(create_entry(f"s{n}", n / 4000) for n in range(1997)),
        create_entry("noisy", 0.01, flags=[MARKUP]),
        build_worklist_entry(MARKUP, "failed", MARKUP),
        create_entry(top_name, 0.9, lesions=[{"score": 0.9}]),
    ]
    (page := tmp_path / "index.html").write_text(
        render_worklist(sort_by_suspicion(entries)), "utf-8"
    )
    observed = run_browser_script(
        page,
        """
        const getNames = () => [...document.querySelectorAll("tbody tr")]
            .filter(row => getComputedStyle(row).display !== "none")
            .map(row => row.cells[1].textContent.trim());
        const click = label => [...document.querySelectorAll("button")]
            .find(button => button.textContent.startsWith(label)).click();
        const observed = {title: document.title, first: getNames()};
        observed.links = [document.querySelector("a").href, document.querySelector("img").src];
        click("Patient score"); click("Patient score"); observed.ascending = getNames();
        click("Study"); observed.named = getNames();
        click("Order"); observed.restored = getNames();
        click("Flagged"); observed.flagged = getNames();
        click("Failed"); observed.failed = getNames();
        click("All");
        const search = document.querySelector("input");
        search.value = "S199"; search.dispatchEvent(new Event("input"));
        observed.typed = getNames();
        return observed;
        """,
    )
    assert observed["title"] == "Worklist" and len(observed["first"]) == 2000
    assert (
        observed["first"][:3] == [top_name, MARKUP, "s1996"]
        and observed["restored"] == observed["first"]
    )
    assert observed["ascending"][:2] == ["s0", "s1"] and observed["ascending"][-2:] == [
        top_name,
        MARKUP,
    ]
    assert observed["named"][-2:] == ["s1995", "s1996"]
    assert (observed["flagged"], observed["failed"]) == (["noisy"], [MARKUP])
    assert sorted(observed["typed"]) == ["s199", *(f"s199{n}" for n in range(7))]
    assert observed["links"] == [
        (tmp_path / top_name / n).as_uri() for n in ("report.html", THUMBNAIL_FILENAME)
    ]
