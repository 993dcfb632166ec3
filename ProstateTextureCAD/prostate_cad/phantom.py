"""A synthetic pelvis with a known tumour, for the demo and for tests. It is not a patient."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from .study import DiffusionSeries, Study
from .volume import Array, Grid, Mask, Volume

SYNTHETIC_NOTE = "Synthetic data: a generated phantom, not a patient."
B_VALUES = np.array([50.0, 400.0, 800.0])
HIGH_B_VALUE = 1400.0

# Tissue: T2 signal, unweighted diffusion signal (fat is suppressed), ADC in 10⁻⁶ mm²/s.
_TISSUES = {
    "fat": (520, 25, 500),
    "muscle": (90, 40, 1200),
    "urine": (800, 420, 2800),
    "rectum": (70, 30, 1000),
    "transition": (250, 105, 1330),
    "peripheral": (430, 131, 1680),
    "cancer": (160, 110, 720),
}


def phantom(
    seed: int = 0,
    cancer: bool = True,
    *,
    lesion_radius_mm: float = 7.0,
    lesion_centre_mm: ArrayLike | None = None,
    pixel_mm: float = 0.5,
    field_mm: float = 112.0,
) -> Study:
    """Generate a synthetic study, with the gland at the LPS origin.

    Parameters
    ----------
    seed : int
        0 puts the tumour in the patient's left PZ. Other seeds vary the gland and the tumour.
    cancer : bool
        Whether there is a tumour.
    lesion_radius_mm : float
    lesion_centre_mm : (3,) array_like, optional
        In LPS millimetres.
    pixel_mm, field_mm : float
        The T2's pixel size and field of view. There are 19 slices of 3 mm.

    Returns
    -------
    Study
        With a T2, ADC, high-b image, multi-b DWI, masks, PSA and age.
    """
    rng = np.random.default_rng(seed)
    scale = 1 + 0.12 * rng.uniform(-1, 1) * bool(seed)
    if lesion_centre_mm is None:
        angle = rng.uniform(-1, 1) if seed else 0.7
        lesion_centre_mm = scale * np.array([17 * np.sin(angle), 13 * np.cos(angle), 0])
    grid = _create_centred_grid(pixel_mm, field_mm)
    x, y, z = np.moveaxis(grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1)), -1, 0)

    def create_ellipsoid(centre: ArrayLike, radii: ArrayLike) -> Mask:
        offsets = zip((x, y, z), np.asarray(centre), np.broadcast_to(radii, 3), strict=True)
        return np.sum([((axis - origin) / radius) ** 2 for axis, origin, radius in offsets], 0) < 1

    def create_texture(scale_mm: float) -> Array:
        field = ndimage.gaussian_filter(rng.normal(size=grid.shape), scale_mm / grid.spacing_mm)
        return field / field.std()

    gland = create_ellipsoid((0, 0, 0), scale * np.array([24, 19, 20]))
    transition = gland & create_ellipsoid((0, -6 * scale, 2), scale * np.array([19, 15, 20]))
    lesion = gland & create_ellipsoid(lesion_centre_mm, lesion_radius_mm) & cancer
    masks = {
        "muscle": create_ellipsoid((-48, 0, 0), (14, 40, 200))
        | create_ellipsoid((48, 0, 0), (14, 40, 200)),
        "urine": create_ellipsoid((0, -20, 36), (32, 26, 20)),
        "rectum": create_ellipsoid((0, 19 * scale + 15, 0), (16, 13, 200)),
        "peripheral": gland,
        "transition": transition,
        "cancer": lesion,
    }
    tissue = np.full((*grid.shape, 3), _TISSUES["fat"], np.float32)
    for name, mask in masks.items():
        tissue[mask] = _TISSUES[name]
    t2, unweighted, adc = np.moveaxis(tissue, -1, 0)
    nodules = create_texture(2.0) * np.where(transition & ~lesion, 1.0, 0.5)
    t2 = ndimage.gaussian_filter(
        t2 * (1 + 0.2 * nodules + 0.05 * create_texture(0.7)), (0, 0.8, 0.8)
    )
    adc = adc * (1 + 0.08 * nodules)
    unweighted = unweighted * (1 + 0.065 * nodules + 0.1 * create_texture(1.5))

    def add_rician_noise(signal: Array, noise: float) -> Array:
        real, imaginary = rng.normal(0, noise, (2, *signal.shape))
        return np.hypot(signal + real, imaginary).astype(np.float32)

    diffusion_grid = _create_centred_grid(2.0, field_mm)
    *weighted, high_b = (
        add_rician_noise(
            Volume(unweighted * np.exp(-b * adc / 1e6), grid).resample_array(
                diffusion_grid, extend=True
            ),
            1.0,
        )
        for b in (*B_VALUES, HIGH_B_VALUE)
    )
    slopes = np.polyfit(B_VALUES, np.log(weighted).reshape(len(B_VALUES), -1), 1)[0]
    return Study(
        output_grid=grid,
        t2=Volume(add_rician_noise(t2, 12.0), grid),
        adc=Volume(
            np.maximum(-1e6 * slopes, 0).reshape(diffusion_grid.shape).astype(np.float32),
            diffusion_grid,
        ),
        high_b=Volume(high_b, diffusion_grid),
        high_b_value=HIGH_B_VALUE,
        dwi=DiffusionSeries(np.stack(weighted), diffusion_grid, B_VALUES),
        gland=Volume(gland, grid),
        pz=Volume(gland & ~transition, grid),
        lesion=Volume(lesion, grid),
        psa=9.0 if cancer else 5.0,
        age=66.0,
        notes=(SYNTHETIC_NOTE,),
        synthetic=True,
    )


def _create_centred_grid(pixel_mm: float, field_mm: float) -> Grid:
    shape = (19, *[round(field_mm / pixel_mm)] * 2)
    spacing = np.array([3.0, pixel_mm, pixel_mm])
    return Grid.create_axial(shape, spacing, (-spacing * (np.array(shape) - 1) / 2)[::-1])
