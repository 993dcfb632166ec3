"""A Secondary Capture series that any PACS viewer shows: a summary, then the T2 with the result."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cache
from pathlib import Path
from textwrap import wrap

import numpy as np
from highdicom import UID
from PIL import Image, ImageDraw, ImageFont
from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian, SecondaryCaptureImageStorage
from pydicom.valuerep import format_number_as_ds

from ... import __version__
from ...common import colours
from ...pipeline.result import Result
from ...reading.lesion import describe_slice
from ...report.entries import LesionEntry, list_reported_lesions
from ...report.messages import RESEARCH_NOTICE, format_lesion_risk, is_calibrated, list_headlines
from ...report.picture import SliceRenderer, apply_window, draw_slice, get_colour_table
from ...volume import Array, Grid, Volume, compute_bounding_box
from .source import SourceSeries, create_item

_SIZE = 512  # rows and columns of every image
_SERIES_OFFSET = 0
_MIN_FIELD_MM = 110
_MARGIN_MM = 18  # around the gland, which leaves room for the banners
_FONT_SIZE, _LINE_HEIGHT, _LINE_LENGTH, _PADDING = 13, 17, 66, 6
_MAX_SECTOR_COUNT = 2
_BANNER_HEIGHT = 22
_PICTURE_SIZE = _SIZE // 4
_WARNING_COLOUR, _MUTED_COLOUR = "#ffb74d", "#b8c0cc"


def build_overlay_series(result: Result, source: SourceSeries) -> list[Dataset]:
    """Build RGB Secondary Capture images, each marked with its review status and for research.

    Parameters
    ----------
    result : Result
    source : SourceSeries

    Returns
    -------
    list of Dataset
        The summary, and then every T2 slice in the T2's own order, cropped around the gland. The
        slices have their position, so that viewers can link them to the source series.
    """
    series = source.create_series_arguments(_SERIES_OFFSET, "overlay")
    entries = list_reported_lesions(result, source.assessment)
    banner = Image.new("RGB", (_SIZE, _BANNER_HEIGHT), "#5a3200")
    _draw_text(banner, (_PADDING, 3), f"{source.status_label.upper()}. {RESEARCH_NOTICE}")
    images = [(_render_summary(result, source, entries), Dataset())]
    images += _render_slices(result, entries) if result.maps else []
    datasets = []
    for number, (image, plane) in enumerate(images, 1):
        image.paste(banner)
        arguments = series | {"sop_instance_uid": UID(), "instance_number": number}
        dataset = source.create_dataset(
            arguments, SecondaryCaptureImageStorage, "OT", ExplicitVRLittleEndian
        )
        dataset.update(_create_image_attributes(image))
        dataset.update(plane)
        if plane and (frame_uid := source.images[0].get("FrameOfReferenceUID")):
            dataset.FrameOfReferenceUID, dataset.PositionReferenceIndicator = frame_uid, ""
        datasets.append(dataset)
    return datasets


def _render_summary(
    result: Result, source: SourceSeries, entries: Sequence[LesionEntry]
) -> Image.Image:
    image = Image.new("RGB", (_SIZE, _SIZE))
    top = _SIZE - _PICTURE_SIZE - 2 * _LINE_HEIGHT - _PADDING
    for column, picture in enumerate(SliceRenderer(result).render_key_slice()):
        picture.image.thumbnail((_PICTURE_SIZE - 2, _PICTURE_SIZE))
        image.paste(picture.image, (column * _PICTURE_SIZE + 1, top + _LINE_HEIGHT))
        _draw_text(image, (column * _PICTURE_SIZE + _PADDING, top), picture.caption, _MUTED_COLOUR)
    footer = f"{result.model.method.name}, version {__version__}, {datetime.now():%Y-%m-%d %H:%M}"
    _draw_text(image, (_PADDING, _SIZE - _LINE_HEIGHT - 2), footer, _MUTED_COLOUR)

    lines = [
        (line, colour)
        for text, colour in _list_summary_paragraphs(result, source, entries)
        for line in wrap(text, _LINE_LENGTH, subsequent_indent="  ")
    ]
    max_line_count = (top - _BANNER_HEIGHT - _PADDING) // _LINE_HEIGHT
    if len(lines) > max_line_count:
        lines[max_line_count - 1 :] = [("Continued in the PDF report.", _WARNING_COLOUR)]
    for index, (line, colour) in enumerate(lines):
        _draw_text(
            image, (_PADDING, _BANNER_HEIGHT + _PADDING + index * _LINE_HEIGHT), line, colour
        )
    return image


def _list_summary_paragraphs(
    result: Result, source: SourceSeries, entries: Sequence[LesionEntry]
) -> Iterator[tuple[str, str]]:
    """Yield each paragraph and its colour. Flags precede lesions, since the end may be cut."""
    study = result.study
    if study.synthetic:
        yield "Synthetic phantom, not a patient.", _WARNING_COLOUR
    if source.assessment:
        yield f"PI-RADS {source.assessment.pirads or 'not assigned'}.", "white"
    else:
        yield from ((headline, "white") for headline in list_headlines(result))
    yield from ((f"Warning: {flag}", _WARNING_COLOUR) for flag in result.flags)
    yield result.assessed, _MUTED_COLOUR if result.coverage.is_complete else _WARNING_COLOUR
    if study.gland_volume_ml is not None:
        density = study.psa_density
        psa = "no PSA given" if density is None else f"PSA density {density:.2f} ng/ml²"
        yield f"Gland {study.gland_volume_ml:.0f} ml; {psa}.", _MUTED_COLOUR
    renderer = SliceRenderer(result)
    for entry in entries:
        severity = entry.severity if entry.assessed else format_lesion_risk(entry.measured)
        sectors = ", ".join((entry.measured.sectors or ())[:_MAX_SECTOR_COUNT])
        size = f"{entry.measured.diameter_mm:.0f} mm"
        details = filter(None, (severity, size, sectors, renderer.describe_key_slice(entry.mask)))
        yield f"{entry.title}: {'; '.join(details)}.", "white"
    if result.maps:
        yield "On the slices, the white contour encloses the assessed region.", _MUTED_COLOUR


def _render_slices(
    result: Result, entries: Sequence[LesionEntry]
) -> list[tuple[Image.Image, Dataset]]:
    """Render each T2 slice, with the attributes of its image plane."""
    study, maps, grid = result.study, result.maps, _select_field(result, entries)
    assert maps and study.dicom
    values = study.image.resample_array(grid)
    grey_levels = apply_window(values, 0, np.percentile(values[:, ::2, ::2], 99.5))
    probability = Volume(maps.probability, maps.grid).resample_array(grid, nearest=True)
    region = Volume(maps.region, maps.grid).resample_array(grid, nearest=True)
    masks = [entry.mask.resample_array(grid) for entry in entries]
    legend, dicom = _render_legend(result), study.dicom

    def get_source_order(index: int) -> tuple[int, int]:
        reference = dicom.find_image(grid.to_lps((index, grid.shape[1] / 2, grid.shape[2] / 2)))
        return (
            (reference.instance_number or 0, reference.frame_number or 0) if reference else (0, 0)
        )

    slices = []
    for index in sorted(range(grid.shape[0]), key=get_source_order):
        pixels = Image.fromarray(grey_levels[index]).convert("RGBA")
        levels = np.rint(probability[index] * 255.0).astype(np.uint8)
        pixels.alpha_composite(Image.fromarray(get_colour_table()[levels]))
        visible = [pair for pair in zip(entries, masks, strict=True) if pair[1][index].any()]
        contours = [(region[index], colours.REGION)]
        contours += [(mask[index], entry.colour) for entry, mask in visible]
        drawn = draw_slice(np.asarray(pixels)[..., :3], grid.spacing_mm[1:], contours, _SIZE)
        scale = np.array(drawn.size[::-1]) / grid.shape[1:]  # output pixels per row and column
        image = drawn.crop((0, 0, _SIZE, _SIZE))
        for entry, mask in visible:
            rows, columns = np.nonzero(mask[index])
            position = ((columns.max() + 1) * scale[1] + 3, rows.min() * scale[0] - _FONT_SIZE)
            _draw_text(image, position, str(entry.number), entry.colour, stroke_width=2)
        caption = f"T2 {describe_slice(grid, index, study)}"
        caption += "" if region[index].any() else "; not assessed"
        _draw_text(image, (_PADDING, _BANNER_HEIGHT + 3), caption, stroke_width=2)
        if result.flags:
            warning = "Flagged result: see the summary in image 1."
            position = (_PADDING, _BANNER_HEIGHT + 3 + _LINE_HEIGHT)
            _draw_text(image, position, warning, _WARNING_COLOUR, stroke_width=2)
        image.paste(legend, (_SIZE - legend.width, _SIZE - legend.height))
        slices.append((image, _create_plane_attributes(grid, index, scale)))
    return slices


def _select_field(result: Result, entries: Sequence[LesionEntry]) -> Grid:
    """Return all the T2's slices, cropped to a square around the assessed region and lesions."""
    grid, maps = result.study.image.grid, result.maps
    assert maps
    shown = Volume(maps.region, maps.grid).resample_array(grid, nearest=True)
    for entry in entries:
        shown = shown | entry.mask.resample_array(grid)
    box, spacing_mm = compute_bounding_box(shown)[1:], grid.spacing_mm[1:]
    start, stop = np.array([(part.start, part.stop) for part in box]).T
    side_mm = max(_MIN_FIELD_MM, ((stop - start) * spacing_mm).max() + 2 * _MARGIN_MM)
    shape = np.rint(side_mm / spacing_mm).astype(int)
    start = (start + stop - shape) // 2
    return grid.crop((slice(0, grid.shape[0]), *map(slice, start, start + shape)))


def _render_legend(result: Result) -> Image.Image:
    """Render the colour scale, as it appears over mid-grey tissue."""
    label = "CAD probability" if is_calibrated(result) else "CAD score"
    legend = Image.new("RGB", (270, _BANNER_HEIGHT))
    scale = Image.new("RGBA", (256, 1), "#606060")
    scale.alpha_composite(Image.fromarray(get_colour_table()[None]))
    legend.paste(scale.resize((120, 10)), (130, 6))
    _draw_text(legend, (_PADDING, 3), label)
    _draw_text(legend, (118, 3), "0")
    _draw_text(legend, (255, 3), "1")
    return legend


def _create_image_attributes(image: Image.Image) -> Dataset:
    return create_item(
        ImageType=["DERIVED", "SECONDARY"],
        ConversionType="WSD",
        PatientOrientation="",
        BurnedInAnnotation="NO",  # in PS3.3, only text that identifies the patient counts
        SamplesPerPixel=3,
        PhotometricInterpretation="RGB",
        PlanarConfiguration=0,
        Rows=image.height,
        Columns=image.width,
        BitsAllocated=8,
        BitsStored=8,
        HighBit=7,
        PixelRepresentation=0,
        PixelData=image.tobytes(),
    )


def _create_plane_attributes(grid: Grid, index: int, scale: Array) -> Dataset:
    """Locate slice `index` of `grid` after its enlargement by `scale`, by row and column."""

    def format_numbers(values: Array) -> list[str]:
        return [format_number_as_ds(float(value)) for value in values]

    return create_item(
        PatientOrientation=["L", "P"],
        ImagePositionPatient=format_numbers(grid.to_lps((index, *(0.5 / scale - 0.5)))),
        ImageOrientationPatient=format_numbers(grid.directions[:, [2, 1]].T.ravel()),
        PixelSpacing=format_numbers(grid.spacing_mm[1:] / scale),
        SliceThickness=format_number_as_ds(float(grid.spacing_mm[0])),
    )


def _draw_text(
    image: Image.Image,
    position: tuple[float, float],
    text: str,
    colour: str = "white",
    stroke_width: int = 0,
) -> None:
    draw = ImageDraw.Draw(image)
    draw.text(position, text, colour, _load_font(), stroke_width=stroke_width, stroke_fill="black")


@cache
def _load_font() -> ImageFont.FreeTypeFont:
    """Load Matplotlib's DejaVu Sans: Pillow's own font lacks the superscripts of units."""
    from matplotlib import get_data_path

    return ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), _FONT_SIZE)
