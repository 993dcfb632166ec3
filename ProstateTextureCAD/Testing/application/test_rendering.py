"""What a reader sees: contrast, lines, colours and the legend."""

import numpy as np
import pytest
from scipy import ndimage

from prostate_cad.common.colours import PROBABILITY
from prostate_cad.io.volumes import read_volume
from prostate_cad.volume import Grid, Volume
from ProstateTextureCADLib.scene import images, views
from support.application.rendering import (
    capture_view,
    find_coloured_pixels,
    find_line_pixels,
    get_colour_bar,
    get_layers,
    render_slice,
    sample_volume,
)

VIEWS = ("Red", "Slice4", "Green", "Yellow")


def to_volume(node):
    image = images.read_image(node)
    return Volume(image.array, Grid(image.array.shape, image.affine))


def find_edge(mask):
    return mask & ~ndimage.binary_erosion(mask)


def compute_fraction_near(pixels, others):
    """Two views may differ in size by a pixel."""
    return ndimage.binary_dilation(others, iterations=4)[np.nonzero(pixels)].mean()


@pytest.mark.parametrize(
    ("name", "mask_names"),
    [("ProstateX-0000", ["gland"]), ("ProstateX-0001", []), ("PICAI-10021", [])],
)
def test_default_window_shows_gland_in_mid_grey(user, data, name, mask_names):
    directory = data / "mri" / name
    gland = read_volume(directory / "gland.nii.gz")
    user.open_case(directory, mask_names)
    views.show_case(user.case)
    for view in VIEWS[1:]:
        picture, ras = render_slice(view)
        assert 45 < np.median(picture[sample_volume(gland, ras) > 0, 0]) < 170, view
        node = get_layers(view)[0]
        values = to_volume(node).resample_array(gland.grid)[gland.array > 0]
        assert (values > node.GetDisplayNode().GetWindowLevelMax()).mean() < 0.07, view


def test_gland_contour_is_drawn_over_pz_contour(analysed, phantom_files):
    ras = render_slice("Slice4")[1]
    gland, pz = (sample_volume(read_volume(phantom_files[r]), ras) > 0 for r in ("gland", "pz"))
    assert compute_fraction_near(find_edge(gland), find_edge(pz)) > 0.2
    for view in ("Red", "Slice4"):
        assert compute_fraction_near(find_edge(gland), find_line_pixels(view, "gland")) > 0.97
    assert (
        compute_fraction_near(
            find_edge(pz) & ndimage.binary_erosion(gland, None, 6), find_line_pixels("Slice4", "pz")
        )
        > 0.9
    )


def test_finding_contour_is_shown_until_reviewed(analysed):
    user = analysed
    t2 = to_volume(user.case.image)
    finding = Volume(user.results.get_finding_masks()[0].expand(t2.grid.shape), t2.grid)
    edge = find_edge(sample_volume(finding, render_slice("Red")[1]) > 0)
    for view in VIEWS:
        assert compute_fraction_near(edge, find_line_pixels(view, "finding")) > 0.9, view
    user.click("acceptButton")
    user.select_row(0)
    for view in VIEWS[1:]:
        assert compute_fraction_near(edge, find_line_pixels(view, "lesion")) > 0.8, view
        assert not find_line_pixels(view, "finding").any()
    user.click("rejectButton")
    for view in VIEWS[1:]:
        assert not (find_line_pixels(view, "finding") | find_line_pixels(view, "lesion")).any()


def test_overlay_colours_match_report(analysed):
    analysed.set_value("opacitySlider", 1)
    picture, ras = render_slice("Red")
    values = sample_volume(to_volume(analysed.results.probability), ras)
    stops, colours = zip(*PROBABILITY, strict=True)
    expected = np.stack([np.interp(values, stops, c) for c in np.transpose(colours)[:3]], axis=-1)
    assert (values > 0.2).sum() > 500
    assert np.median(np.abs(picture - expected)[values > 0.2].max(axis=-1)) < 6


def test_legend_does_not_overlap_gland(analysed, phantom_files):
    bar = get_colour_bar(analysed.results.probability)
    assert "ISUP" in bar.GetTitle()
    before = capture_view("Red")
    bar.VisibilityOff()
    legend = (capture_view("Red") != before).any(axis=-1)
    gland = sample_volume(read_volume(phantom_files["gland"]), render_slice("Red")[1]) > 0
    assert legend.sum() > 1000 and not legend[ndimage.binary_dilation(gland, None, 20)].any()


def test_hidden_overlay_returns_with_next_result(analysed):
    before = capture_view("Red")
    views.set_overlay_hidden(True)
    assert not any(find_coloured_pixels(capture_view(view)).any() for view in VIEWS)
    views.set_overlay_hidden(False)
    assert np.array_equal(capture_view("Red"), before)
    views.set_overlay_hidden(True)
    analysed.apply()
    assert not views.is_overlay_hidden() and find_coloured_pixels(render_slice("Red")[0]).any()
