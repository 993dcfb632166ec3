"""The report of one study as HTML."""

from __future__ import annotations

from dataclasses import replace

from ..pipeline.result import Result
from ..reading.assessment import assess_reading
from .content import build_document, describe_patient
from .document import Document
from .html import render_page
from .messages import RESEARCH_NOTICE, list_headlines
from .picture import SliceRenderer


def render(result: Result, identify: bool = False) -> str:
    """Render the report as one page, which needs no network and runs no script.

    Parameters
    ----------
    result : Result
    identify : bool
        Print the patient's name, ID, accession number and study date.

    Returns
    -------
    str
        HTML with its pictures embedded.

    Examples
    --------
    >>> from prostate_cad import detect
    >>> from prostate_cad.phantom import phantom
    >>> "Finding 1" in render(detect(phantom(pixel_mm=1.0, field_mm=80)))
    True
    """
    patient = describe_patient(result.study) if identify else ""
    return render_html(replace(build_document(result), patient=patient))


def render_html(document: Document) -> str:
    """Render a document as one HTML page."""
    return render_page("result.html", document=document)


def render_inline_html(result: Result) -> str:
    """Render a notebook's fragment: the headline, any flags, and the key slice in each image."""
    assessment = assess_reading(result)
    return render_page(
        "inline.html",
        result=result,
        headline=assessment.impression if assessment else "\n".join(list_headlines(result)),
        pictures=SliceRenderer(result).render_key_slice(),
        notice=RESEARCH_NOTICE,
    )
