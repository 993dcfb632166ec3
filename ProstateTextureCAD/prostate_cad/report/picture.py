"""Slices of a result as pictures, in the radiologist's view: the patient's right on the left."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from io import BytesIO

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

from ..common import colours
from ..pipeline.result import Result
from ..reading.lesion import describe_slice
from ..volume import Array, Grid, Mask, Volume, compute_bounding_box
from .contours import trace_contours
from .messages import format_lesion_risk

ADC_WINDOW = (400, 2000)  # 10⁻⁶ mm²/s
_WIDTH = 352
_SMALL_WIDTH = 256
_MARGIN_MM = 9

ContourLayer = tuple[Mask, str]  # a slice's mask and a colour


@dataclass(frozen=True)
class Picture:
    caption: str
    image: Image.Image

    @cached_property
    def jpeg(self) -> bytes:
        stream = BytesIO()
        self.image.save(stream, "JPEG", quality=85, subsampling=0)
        return stream.getvalue()

    @property
    def data_uri(self) -> str:
        return "data:image/jpeg;base64," + b64encode(self.jpeg).decode()


@dataclass(frozen=True, eq=False)
class SliceRenderer:
    """Renders slices of one result, cropped to the gland or showing a whole ultrasound image."""

    result: Result

    def render_finding(self, number: int) -> list[Picture]:
        """Render each image on the largest slice of one of the model's findings."""
        return self.render_mask(Volume(self._labels == number, self._grid), colours.FINDING)

    def render_mask(self, mask: Volume, colour: str = colours.LESION) -> list[Picture]:
        """Render each image, and the probability, on the slice where a mask is largest."""
        index = self._find_largest_slice(mask)
        contour = (mask.resample_array(self._grid)[index], colour)
        return self._render_slice(index, _WIDTH, [contour], [contour])

    def render_all_slices(self) -> list[tuple[str, list[Picture]]]:
        """Render every slice of the gland or a lesion, with its name, from base to apex.

        With a reading, the model's findings are drawn on the probability alone.
        """
        study, found = self.result.study, self._labels > 0
        gland, pz, drawn = (
            self._resample_mask(each) for each in (study.gland, study.pz, study.lesion)
        )
        marked = found if study.reading is None else np.zeros_like(found)
        shown = (gland | pz | drawn | found) if study.t2 else self._region | drawn
        slices = []
        for n in np.flatnonzero(shown.any(axis=(1, 2)))[:: -1 if study.t2 else 1]:
            lesions = [(marked[n], colours.FINDING), (drawn[n], colours.LESION)]
            zones = [(pz[n], colours.PZ), (gland[n], colours.GLAND)]
            width = _SMALL_WIDTH if study.t2 else _WIDTH
            pictures = self._render_slice(n, width, zones + lesions, zones[1:] + lesions)
            slices.append((describe_slice(self._grid, n, study), pictures))
        return slices

    def render_key_slice(self) -> list[Picture]:
        """Render each image at the reader's lesions, the top finding, or else mid-gland."""
        study = self.result.study
        if study.reading is not None and study.lesion and study.lesion.array.any():
            return self.render_mask(study.lesion)
        if self.result.lesions and study.reading is None:
            return self.render_finding(1)
        return self.render_mask(study.gland or Volume(self._region, self._grid), colours.GLAND)

    def describe_key_slice(self, mask: Volume) -> str:
        """Name the slice that `render_mask` shows, such as "series 4, image 6"."""
        return describe_slice(self._grid, self._find_largest_slice(mask), self.result.study)

    def _find_largest_slice(self, mask: Volume) -> int:
        return int(mask.resample_array(self._grid).sum(axis=(1, 2)).argmax())

    def _render_slice(
        self,
        index: int,
        width: int,
        first_contours: list[ContourLayer],
        other_contours: list[ContourLayer],
    ) -> list[Picture]:
        layers = [
            (caption, grey[index], other_contours if layer_index else first_contours)
            for layer_index, (caption, grey) in enumerate(self._images.items())
        ]
        if self.result.maps:
            levels = np.rint(self._probability[index] * 255.0).astype(np.uint8)
            overlaid = Image.fromarray(layers[0][1]).convert("RGBA")
            overlaid.alpha_composite(Image.fromarray(get_colour_table()[levels]))
            edges = [(self._region[index], colours.REGION)]
            edges.append((self._labels[index] > 0, colours.FINDING))
            layers.append(("Model", np.asarray(overlaid)[..., :3], edges))
        spacing_mm, is_mri = self._grid.spacing_mm[1:], self.result.study.t2 is not None
        return [
            Picture(caption, draw_slice(pixels, spacing_mm, contours, width, label_sides=is_mri))
            for caption, pixels, contours in layers
        ]

    @cached_property
    def _grid(self) -> Grid:
        study, maps = self.result.study, self.result.maps
        grid, anatomy = study.image.grid, study.gland or study.pz
        if study.t2 is None or anatomy is None:
            return grid
        shown = anatomy.array | study.lesion.array if study.lesion else anatomy.array
        box = compute_bounding_box(shown, (0, *(_MARGIN_MM / grid.spacing_mm[1:])))
        corners = [[part.start for part in box], [part.stop - 1 for part in box]]
        if maps:
            assessed = Volume(maps.region, maps.grid).crop_to_foreground()
            corners += np.rint(grid.to_index(assessed.grid.get_corners_lps())).astype(int).tolist()
        return grid.crop(tuple(map(slice, np.min(corners, axis=0), np.max(corners, axis=0) + 1)))

    @cached_property
    def _images(self) -> dict[str, Array]:
        """Grey levels by caption, the T2 or ultrasound first."""
        result = self.result
        values = result.study.image.resample_array(self._grid)
        white = np.percentile(values[:, ::2, ::2], 99.5)
        images = {"T2" if result.study.t2 else "B-mode": apply_window(values, 0, white)}
        if result.adc:
            images["ADC"] = apply_window(result.adc.resample_array(self._grid), *ADC_WINDOW)
        if result.high_b:
            values = result.high_b.resample_array(self._grid)
            median, brightest = np.percentile(values[self._region], (50, 99.9))
            # Without the floor, a healthy gland's noise would look as bright as a tumour.
            images["High-b"] = apply_window(values, 0, max(brightest, 2.5 * median))
        return images

    @cached_property
    def _labels(self) -> Array:
        return self._resample_map("labels")

    @cached_property
    def _probability(self) -> Array:
        return self._resample_map("probability")

    @cached_property
    def _region(self) -> Mask:
        study = self.result.study
        return (
            self._resample_map("region")
            if self.result.maps
            else self._resample_mask(study.gland or study.pz)
        )

    def _resample_map(self, name: str) -> Array:
        maps = self.result.maps
        if maps is None:
            return np.zeros(self._grid.shape, np.uint8)
        return Volume(getattr(maps, name), maps.grid).resample_array(self._grid, nearest=True)

    def _resample_mask(self, mask: Volume | None) -> Mask:
        return mask.resample_array(self._grid) if mask else np.zeros(self._grid.shape, bool)


def draw_slice(
    pixels: Array,
    spacing_mm: ArrayLike,
    contours: Sequence[ContourLayer] = (),
    width: int = _WIDTH,
    label_sides: bool = True,
) -> Image.Image:
    """Draw a grey or RGB uint8 slice to scale, with contours, a 1 cm bar, and R and L.

    `spacing_mm` is by row and column, and `width` is the longer side in pixels.
    """
    shape = np.array(pixels.shape[:2])
    size_mm = shape * spacing_mm
    pixels_per_mm = width / size_mm.max()
    size = np.maximum(np.rint(size_mm * pixels_per_mm), 1).astype(int)
    image = Image.fromarray(pixels).resize(size[::-1].tolist(), Image.Resampling.BICUBIC)
    image = image.convert("RGB")
    draw = ImageDraw.Draw(image)
    for mask, colour in contours:
        for contour in (contour for part in trace_contours(mask) for contour in part):
            points = ((contour + 0.5) * size / shape - 0.5)[:, ::-1].ravel().tolist()
            draw.line(points + points[:2], colour, width=1 if colour == colours.REGION else 2)
    draw.line((10, image.height - 10, 10 + 10 * pixels_per_mm, image.height - 10), "white", width=3)
    for letter, left in (("R", 0), ("L", image.width - width // 12)) if label_sides else ():
        glyph = _render_letter(letter, width // 12)
        image.paste(glyph, (left, (image.height - glyph.height) // 2), glyph)
    return image


def apply_window(values: Array, black: float, white: float) -> Array:
    """Map values linearly to grey levels, from 0 at `black` to 255 at `white`."""
    levels = (values - np.float32(black)) * np.float32(255 / (white - black or 1))
    return np.clip(levels, 0, 255).astype(np.uint8)


@cache
def get_colour_table() -> Array:
    """Return the RGBA colours of 256 probabilities from 0 to 1."""
    stops, rgba = map(np.array, zip(*colours.PROBABILITY, strict=True))
    channels = [np.interp(np.linspace(0, 1, 256), stops, part) for part in rgba.T]
    return np.stack(channels, axis=1).astype(np.uint8)


def render_thumbnail(result: Result, width: int = 160) -> bytes:
    """Render a JPEG of the result's key slice, with the probability over it."""
    image = SliceRenderer(result).render_key_slice()[-1 if result.maps else 0].image
    image.thumbnail((width, width))
    return Picture("", image).jpeg


def overview_png(result: Result) -> bytes:
    """Render one picture of a result: its top lesion in each image, or mid-gland if it has none.

    Parameters
    ----------
    result : Result

    Returns
    -------
    bytes
        The content of a PNG file.

    Examples
    --------
    >>> from prostate_cad import detect
    >>> from prostate_cad.phantom import phantom
    >>> overview_png(detect(phantom(pixel_mm=1.0, field_mm=80)))[1:4]
    b'PNG'
    """
    pictures = SliceRenderer(result).render_key_slice()
    width, height = pictures[0].image.size
    canvas = Image.new("RGB", (max(len(pictures), 2) * (width + 6) + 6, height + 72))
    draw = ImageDraw.Draw(canvas)
    origin = "Synthetic phantom, not a patient. " if result.study.synthetic else ""
    is_finding = result.lesions and result.study.reading is None
    found = f"Finding 1: {format_lesion_risk(result.lesions[0])}. " if is_finding else ""
    draw.text((8, 8), f"{origin}{found}Research use only.", font_size=18)
    for column, picture in enumerate(pictures):
        left = 6 + column * (width + 6)
        canvas.paste(picture.image, (left, 38))
        draw.text((left + 2, height + 44), picture.caption, font_size=17)
    stream = BytesIO()
    canvas.save(stream, "PNG")
    return stream.getvalue()


@lru_cache(16)
def _render_letter(letter: str, size: int) -> Image.Image:
    """Render a white letter with a black edge. Cached: text costs more than the whole slice."""
    glyph, font = Image.new("RGBA", (size, size)), ImageFont.load_default(size * 3 // 4)
    ImageDraw.Draw(glyph).text(
        (size / 2, size / 2), letter, "white", font, "mm", stroke_width=2, stroke_fill="black"
    )
    return glyph
