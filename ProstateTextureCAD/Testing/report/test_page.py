import os
import re
import shutil
import subprocess
from base64 import b64decode
from dataclasses import replace
from html import unescape
from io import BytesIO
from itertools import permutations, product

import numpy as np
import pypdfium2
import pytest
from PIL import Image

from prostate_cad.anatomy.sectors import SECTORS
from prostate_cad.api import detect
from prostate_cad.common import colours
from prostate_cad.diagnostics import Coverage, Flag, FlagCode
from prostate_cad.export.result_files import build_findings
from prostate_cad.loading import load_study
from prostate_cad.phantom import phantom
from prostate_cad.report.diagram import SEVERITY_FILLS, UNASSESSED_FILL, draw_sector_diagram
from prostate_cad.report.entries import LesionEntry
from prostate_cad.report.messages import format_headline
from prostate_cad.report.page import render, render_inline_html
from prostate_cad.report.picture import SliceRenderer, overview_png, render_thumbnail
from prostate_cad.study import Study
from prostate_cad.volume import Grid, Volume
from support.results import (
    LESION,
    add_reading,
    create_result,
    create_sphere_mask,
    get_small_phantom,
)

FINDING_FILL = SEVERITY_FILLS["Finding"]
NO_ADC = {"adc_median": None, "adc_p10": None}


def extract_text(page):
    return " ".join(unescape(re.sub(r"(?s)<style>.*</style>|<[^>]*>", " ", page)).split())


def extract_pictures(page):
    found = re.findall(r'<img alt="([^"]*)" src="data:image/jpeg;base64,([^"]*)"', page)
    return [(alt, np.asarray(Image.open(BytesIO(b64decode(data))))) for alt, data in found]


def extract_first_pictures(page):
    return {alt.split(",")[0]: picture for alt, picture in reversed(extract_pictures(page))}


def contains_colour(picture, colour):
    return (np.abs(picture.astype(int) - list(bytes.fromhex(colour[1:]))).max(-1) < 35).sum() > 20


def list_sectors_with_fill(colour, page):
    return re.findall(rf'data-sector="([^"]*)" fill="{colour}" stroke="\S*" points="(\S+)', page)


def find_contour_centre(picture):
    """Return the centre of the finding's contour, as fractions of the height and width."""
    red, green, blue = np.moveaxis(np.asarray(picture, int), -1, 0)
    is_red = (red - green > 110) & (red - blue > 110) & (abs(green - blue) < 25)
    return np.argwhere(is_red).mean(axis=0) / is_red.shape


@pytest.fixture
def result():
    return create_result(get_small_phantom(), get_small_phantom().lesion.array)


def test_html_contains_result(result):
    study = replace(result.study, automatic=("pz",))
    warnings = ("The diffusion is noisy.", "The b-value was assumed.")
    result = replace(result, study=study, flags=warnings[:1], warnings=warnings)
    page = render(add_reading(result, None, study.lesion.array))
    text = extract_text(page)

    for expected in (
        "Research use only",
        "Not reviewed by a reader",
        "Synthetic data",
        "0.77 Patient score",
        f"{study.gland.volume_ml:.1f} Gland volume",
        f"{9 / study.gland.volume_ml:.2f} PSA density",
        "Gland: segmentation provided. Peripheral zone: segmentation automatic",
        "Finding 1 0.83 14 mm axial 1.27 PZ left mid PZpl, left apex PZpm",
        "Lesion 14 15 1.27 17 761 702 0.91 Rest of gland 1456 1189",
        "Brightness on the high-b image Raises it 1.88 0.97",
        "Drawn lesion 1, left mid PZ",
        "assessed 100% of this lesion and scores it 0.64",
        result.model.hash[:12],
        f"Voxel AUC {result.model.card['validation']['voxel_auc']:.2f}",
    ):
        assert expected in text
    assert text.index(warnings[0]) < text.index("Patient score") < text.index(warnings[1])
    assert text.count(warnings[0]) == 1
    assert not re.search(r"PI-RADS:? *[1-5]", text)
    assert not re.search(r'(src|href)="(?!data:|#)|url\((?!#)|<script|@import', page)


def test_pictures_match_their_captions(result):
    pictures = extract_first_pictures(render(result))
    for name, is_bright in (("T2", False), ("ADC", False), ("High-b", True)):
        grey = pictures[name][..., 1]
        row, column = (find_contour_centre(pictures[name]) * grey.shape).astype(int)
        mirrored = grey.shape[1] - column
        difference = np.diff(
            [grey[row - 5 : row + 5, c - 5 : c + 5].mean() for c in (mirrored, column)]
        )
        assert difference * (1 if is_bright else -1) > 30


def test_laterality_is_correct_in_all_48_orientations():
    clean = get_small_phantom()
    pictures = []
    for order, flips in product(permutations(range(3)), product((1, -1), repeat=3)):

        def reorient(volume, order=order, flips=flips):
            shape = np.take(volume.grid.shape, order)
            to_source = np.eye(4)[:, [*order, 3]] * [*flips, 1]
            to_source[list(order), 3] = np.where(np.less(flips, 0), shape - 1, 0)
            array = volume.array.transpose(order)[tuple(slice(None, None, f) for f in flips)]
            return Volume(array, Grid(array.shape, volume.grid.affine @ to_source))

        study = load_study(**{n: reorient(getattr(clean, n)) for n in ("t2", "gland", "lesion")})
        renderer = SliceRenderer(create_result(study, study.lesion.array))
        pictures.append(np.asarray(renderer.render_finding(1)[0].image))
        areas = np.moveaxis(reorient(clean.lesion).array, order.index(0), 0).sum(axis=(1, 2))
        assert (
            areas[int(renderer.describe_key_slice(study.lesion).removeprefix("slice ")) - 1]
            == areas.max()
        )

    assert all(np.array_equal(picture, pictures[0]) for picture in pictures)
    # The tumour is left and posterior: at the renderer's right, and low.
    assert (find_contour_centre(pictures[0]) > 0.6).all()


@pytest.mark.parametrize(("side", "x_mm"), [("left", 12), ("right", -12)])
def test_pictures_and_diagram_have_same_laterality(side, x_mm):
    study = phantom(lesion_centre_mm=(x_mm, 10, 0), pixel_mm=1.0, field_mm=80)
    page = render(detect(study, "baseline"))
    assert (find_contour_centre(extract_first_pictures(page)["T2"])[1] > 0.5) == (side == "left")
    shaded = list_sectors_with_fill(FINDING_FILL, page)
    assert shaded
    assert all(name.startswith(side) for name, _ in shaded)


def test_diagram_draws_each_sector_once_and_shades_it_by_its_highest_risk():
    lesions = {
        3: replace(LESION, risk_group="intermediate"),
        7: replace(LESION, risk_group="high", sectors=("left mid PZpl", "left seminal vesicle")),
    }
    entries = [LesionEntry(n, "", "", lesion, None, "") for n, lesion in lesions.items()]
    drawing = draw_sector_diagram(entries, "all")
    sectors = [polygon for polygon in drawing.polygons if polygon.name]
    assert sorted(polygon.name for polygon in sectors) == sorted(SECTORS) and len(sectors) == 41
    assert {each.name: each.fill for each in sectors if each.fill in SEVERITY_FILLS.values()} == {
        "left mid PZpl": SEVERITY_FILLS["High risk"],
        "left seminal vesicle": SEVERITY_FILLS["High risk"],
        "left apex PZpm": SEVERITY_FILLS["Intermediate risk"],
    }
    assert [each.text for each in drawing.labels if each.text[0].isdigit()] == ["3,7", "3", "7"]
    x = {polygon.name: np.mean(polygon.points[::2]) for polygon in sectors}
    assert all(x[name] > x[name.replace("left", "right")] for name in x if "left" in name)


def test_report_leads_with_risk_group_and_observed_rate(result):
    lesions = (replace(LESION, risk_group="high", risk_group_cancer_rate=0.71),)
    result = replace(result, risk_group="high", risk_group_cancer_rate=0.64, lesions=lesions)
    text = extract_text(render(result))
    order = ["High risk: 64% of such studies", "Patient score", "High risk (71% were cancer)"]
    assert sorted(order, key=text.index) == order
    assert build_findings(result)["risk_group"] == "high"

    low = create_result(result.study, risk_group="low", risk_group_cancer_rate=0, patient_score=0)
    assert "Low risk: under 1% of such studies" in render(low)
    assert "Low risk" not in render(replace(low, flags=(Flag(FlagCode.LOW_SNR, "Noisy."),)))


def test_unused_dti_is_stated_beside_the_result(result):
    text = extract_text(render(replace(result, unused_inputs=("dti",))))
    assert text.index("The DTI was not used") < text.index("Patient score")
    assert "DTI" not in extract_text(render(result)).split(" Inputs ")[0]


def test_negative_study_shows_all_slices_with_contours():
    study = replace(get_small_phantom(), psa=None, lesion=None, synthetic=False)
    result = create_result(study, patient_score=None)
    page = render(result)
    assert "No suspicious region. – Patient score (withheld" in extract_text(page)
    assert "does not rule out cancer" in page
    assert "– PSA density, ng/ml² (no PSA given)" in extract_text(page)
    assert not list_sectors_with_fill(FINDING_FILL, page) and "Synthetic" not in page
    slices, pictures = (
        np.flatnonzero(study.gland.array.any(axis=(1, 2))),
        dict(extract_pictures(page)),
    )
    expected = [c for n in slices[::-1] for c in (f"T2, slice {n + 1}", "ADC", "High-b", "Model")]
    assert [caption for caption, _ in extract_pictures(page)] == expected
    middle = pictures[f"T2, slice {slices[len(slices) // 2] + 1}"]
    assert contains_colour(middle, colours.GLAND) and contains_colour(middle, colours.PZ)
    assert Image.open(BytesIO(render_thumbnail(result))).width == 160


def test_clear_headline_requires_unflagged_whole_gland():
    clear = create_result(get_small_phantom(), patient_score=0.1)
    assert format_headline(clear) == "No suspicious region."
    for changes in (
        {"flags": (Flag(FlagCode.LOW_SNR, "The diffusion is noisy."),)},
        {"coverage": Coverage(fraction=0.9)},
        {"maps": None},
        {"coverage": Coverage("pz")},
        {"patient_score": 0.8},
    ):
        indeterminate = replace(clear, **changes)
        assert (
            "no suspicious"
            not in (render(indeterminate) + render_inline_html(indeterminate)).lower()
        )


def test_signed_report_shows_only_reader_lesions(result):
    entry = {"t2": 3, "dwi": 3, "pirads": 4, "epe": "possible", "zone": "PZ"}
    reading = {"reader": "AB", "label": "Case 17", "date": "2026-03-04", "lesions": [entry]}
    page = render(add_reading(result, reading, create_sphere_mask((-10, 8, 0), 5)))
    text = extract_text(page)
    order = [
        "Case 17 · Signed by AB on 2026-03-04, version 1",
        "PI-RADS 4: clinically significant cancer is likely.",
        "Possible extraprostatic extension.",
        "The reader chose PI-RADS 4; the scores give 3.",
        "Finding 1 0.83 14 mm axial left mid PZpl not among them",
    ]
    assert sorted(order, key=text.index) == order
    shaded = list_sectors_with_fill(SEVERITY_FILLS["PI-RADS 4"], page)
    assert shaded and all(name.startswith("right") for name, _ in shaded)
    anatomy = [picture for alt, picture in extract_pictures(page) if not alt.startswith("Model")]
    assert contains_colour(anatomy[0], colours.LESION)
    assert not any(contains_colour(picture, colours.FINDING) for picture in anatomy)


def test_model_section_states_calibration_and_sample_size(result):
    untrained = replace(result, model=result.model.update_card(training=None, validation=None))
    assert "uncalibrated" in render(untrained) and "not been validated" in render(untrained)
    for count in (3, 200):
        model = result.model.update_card(
            training={"with_cancer": count}, validation={"voxel_auc": 1}
        )
        assert ("rest on only" in render(replace(result, model=model))) == (count == 3)


def test_patient_level_report_omits_lesion_sections():
    result = create_result(
        get_small_phantom(), maps=None, reasons=LESION.reasons, coverage=Coverage("patient")
    )
    text = extract_text(render(result))
    assert "0.77 Patient score" in text and "Brightness on the high-b image Raises it 1.88" in text
    assert not any(tokens in text for tokens in ("found", "Sectors", "Probability", "Operating"))


def test_pz_method_marks_other_sectors_unassessed():
    study = replace(get_small_phantom(), adc=None, high_b=None, dwi=None)
    result = create_result(study, study.lesion.array, lesions=(replace(LESION, **NO_ADC),))
    page = render(replace(result, coverage=Coverage("pz")))
    assert "Grey sectors were not assessed" in page
    assert {name for name, _ in list_sectors_with_fill(UNASSESSED_FILL, page)} == {
        name for name in SECTORS if "PZ" not in name
    }
    assert "ADC" not in extract_text(page)


def test_report_without_gland_mask(result):
    study = replace(result.study, gland=None)
    lesions = (replace(LESION, sectors=None, capsule_contact_mm=None, reasons=()),)
    text = extract_text(
        render(create_result(study, study.lesion.array & study.pz.array, lesions=lesions))
    )
    for expected in ("– Gland volume, ml (no gland segmentation)", "Rest of PZ"):
        assert expected in text
    assert "Capsule" not in text and "schematic" not in text


def test_ultrasound_preserves_aspect_ratio_without_laterality():
    grid = Grid.create_axial((1, 100, 100), (1, 0.2, 0.4))
    image = Volume(np.random.default_rng(0).uniform(0, 99, grid.shape).astype(np.float32), grid)
    mask = np.zeros(grid.shape, bool)
    mask[0, 10:30, 60:90] = True
    lesion = replace(LESION, volume_ml=None, zone=None, sectors=None, **NO_ADC)
    lesions = (replace(lesion, capsule_contact_mm=None),)
    page = render(create_result(Study(grid, ultrasound=image), mask, lesions=lesions))

    picture = extract_first_pictures(page)["B-mode"]
    assert picture.shape[1] == 2 * picture.shape[0]
    np.testing.assert_allclose(find_contour_centre(picture), (0.2, 0.75), atol=0.02)
    main_text = extract_text(page).split(" Inputs ")[0]
    assert not any(word in main_text for word in ("Gland", "PSA", "ISUP", "ADC", "ml", "apex"))


def test_user_text_is_escaped(result):
    user_text = '<b id="typed">=1+1 {{ 7*7 }}</b>'
    validation = {
        "protocol": user_text,
        "voxel_auc": 0.9,
        "voxel_auc_interval": user_text,
        "baseline": 3,
    }
    training = {"description": user_text, "patients": user_text}
    model = result.model.update_card(
        name=user_text,
        licence=user_text,
        notes=[user_text],
        training=training,
        validation=validation,
    )
    study = result.study.update_source("t2", display_name="Testperson.nii")
    page = render(
        replace(result, model=model, study=study, flags=(user_text,), warnings=(user_text,))
    )
    assert 'id="typed"' not in page and "Testperson" not in page
    assert extract_text(page).count(user_text) == 7


def test_result_omits_segment_names(result):
    for reading in (None, {"reader": "AB", "lesions": [{"label": "Drawn 1", "pirads": 4}]}):
        drawn = add_reading(result, reading, result.study.lesion.array)
        assert drawn.study.lesion_parts[0].name == "Drawn 1"
        assert "Drawn 1" not in render(drawn) + str(build_findings(drawn))


def test_overview_has_correct_laterality(result):
    page_object = Image.open(BytesIO(overview_png(result)))
    assert page_object.format == "PNG"
    assert find_contour_centre(np.asarray(page_object)[:, : page_object.width // 4])[1] > 0.6


def test_browser_prints_header_on_every_page(result, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    reading = {"reader": "AB", "label": "Case 17", "lesions": [{"pirads": 4}]}
    result = add_reading(result, reading, result.study.lesion.array)
    (tmp_path / "report.html").write_text(render(result), "utf-8")
    disabled_features = ["gpu", "quic", "background-networking", "component-update", "sync"]
    options = [f"--disable-{name}" for name in disabled_features] + ["--headless", "--no-first-run"]
    options += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    options += [f"--user-data-dir={tmp_path}/profile", f"--print-to-pdf={tmp_path}/report.pdf"]
    page = (tmp_path / "report.html").as_uri()
    subprocess.run([browser, *options, page], check=True, capture_output=True, timeout=120)

    printed = pypdfium2.PdfDocument(tmp_path / "report.pdf")
    page_texts = [page_object.get_textpage().get_text_range() for page_object in printed]
    assert len(page_texts) > 1
    assert all("research use only" in s and "Case 17 · Signed by AB" in s for s in page_texts)
    assert "PI-RADS 4: clinically" in page_texts[0]
