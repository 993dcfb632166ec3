"""The PDF is read back with PDFium."""

import json
import re
from html import unescape

import pypdfium2
import pytest

from prostate_cad.export.result_files import write_result
from prostate_cad.reading.assessment import assess_reading
from prostate_cad.report.content import build_document
from prostate_cad.report.fonts import FontMapper
from prostate_cad.report.page import render_html
from prostate_cad.report.pdf import render_pdf
from support.results import add_reading, create_result, create_sphere_mask, get_small_phantom


def create_signed_result(**keys):
    result = create_result(get_small_phantom(), get_small_phantom().lesion.array)
    reading = {"reader": "AB", "date": "2026-03-04", "lesions": [{"pirads": 4}]}
    return add_reading(result, reading | keys, create_sphere_mask((-10, 8, 0), 5))


def extract_page_texts(pdf):
    pages = pypdfium2.PdfDocument(pdf)
    return [" ".join(page.get_textpage().get_text_range().split()) for page in pages]


def test_pdf_matches_html_and_repeats_header():
    document = build_document(create_signed_result(label="Łukasz Ωμέγα <b>Иван</b> &amp;"))
    pdf, caution = render_pdf(document)
    pages = extract_page_texts(pdf)
    assert len(pages) > 1 and caution is None
    assert all("Łukasz Ωμέγα <b>Иван</b> &amp; · Signed by AB on 2026-03-04" in p for p in pages)
    html, printed = render_html(document), "".join("".join(pages).split())
    html_texts = re.findall(r">([^<]+)<", html[html.index("<tbody>") : html.index("<footer>")])
    assert not [text for text in html_texts if "".join(unescape(text).split()) not in printed]
    parts = [part for page in pypdfium2.PdfDocument(pdf) for part in page.get_objects()]
    assert sum(isinstance(part, pypdfium2.PdfImage) for part in parts) == html.count("<img")


@pytest.mark.parametrize(
    ("label", "printed", "caution"),
    [
        ("山田 张 김", "Signed by AB", "needs a font"),
        ("אב ก", "[U+05D0][U+05D1] [U+0E01]", "numbers"),
    ],
)
def test_unsupported_script_raises_warning(tmp_path, label, printed, caution):
    write_result(create_signed_result(label=label), tmp_path)
    first = extract_page_texts(tmp_path / "report.pdf")[0]
    assert printed in first and caution in first
    assert caution in json.loads((tmp_path / "findings.json").read_text())["warnings"][-1]
    assert label in (tmp_path / "report.html").read_text("utf-8")


def test_east_asian_text_uses_cid_fonts():
    markup = FontMapper().to_markup("山a张김")
    assert re.findall(r'"(\w+)-\w+">(.)<', markup) == [
        ("HeiseiKakuGo", "山"),
        ("STSong", "张"),
        ("HYGothic", "김"),
    ]


def test_maximum_length_texts_are_printed():
    lesions = [{"pirads": 4, "comment": "W" * 1000}]
    longest = {"label": "W" * 120, "reader": "W" * 64, "impression": "line\n" * 1999 + "end"}
    text = " ".join(
        extract_page_texts(
            render_pdf(build_document(create_signed_result(lesions=lesions, **longest)))[0]
        )
    )
    assert text.split().count("line") == 1999 and "line end" in text


def test_signed_pages_are_complete_and_precede_the_appendix():
    masks = [create_sphere_mask((x, y, 0), 4) for x in (-8, 8) for y in (-5, 12)]
    lesions = [
        {"label": label, "t2": 5, "dwi": 5, "dce": "-", "epe": "none", "comment": "Lenticular."}
        for label in range(1, 5)
    ]
    keys = {
        "indication": "Rising PSA.",
        "pi_qual": 2,
        "seminal_vesicles": "left",
        "lymph_nodes": "None enlarged.",
        "other_findings": "Trabeculated bladder.",
    }
    reading = {"reader": "AB", "lesions": lesions, **keys}
    result = add_reading(create_result(get_small_phantom(), masks[0]), reading, *masks)
    pages = extract_page_texts(render_pdf(build_document(result))[0])

    page_count = next(index for index, page in enumerate(pages) if "Appendix: " in page)
    signed_text, appendix_text = " ".join(pages[:page_count]), " ".join(pages[page_count:])
    assert page_count == 2
    for expected in (
        "PI-RADS 5: clinically significant cancer is highly likely.",
        "Indication Rising PSA.",
        "Multiparametric MRI",
        "PI-QUAL v2 score 2: acceptable.",
        "Invasion of the left seminal vesicle.",
        "Lymph nodes None enlarged.",
        "Bones Not stated.",
        "Trabeculated bladder.",
        "Index lesion",
        "Lesion 4: T2, slice",
    ):
        assert expected in signed_text
    for model_text in ("Finding 1", "Every slice", "Trained on"):
        assert model_text in appendix_text and model_text not in signed_text
    reminders = assess_reading(result).notes
    assert reminders and not any(text in " ".join(pages) for text in (*reminders, "Check"))


def test_negative_report_is_one_page():
    result = add_reading(create_result(get_small_phantom()), {"reader": "AB", "lesions": []})
    first, second, *_ = extract_page_texts(render_pdf(build_document(result))[0])
    assert "No suspicious lesion. PI-RADS 1" in first and "Biparametric MRI" in first
    assert "Appendix: " in second
