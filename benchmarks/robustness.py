"""How `fusion` holds under what differs between sites: `python -m benchmarks.robustness`.

Each study of mri/ is perturbed and scored against its unperturbed masks. The bundled model was
trained on these patients, so compare the rows with each other, not with its validation.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import cycle, pairwise

import numpy as np
from scipy import ndimage

from prostate_cad import detect, load_study
from prostate_cad.cohort.metrics import summarise
from prostate_cad.cohort.scoring import CaseInfo, GroundTruth, score_maps
from prostate_cad.io.tables import read_cases
from prostate_cad.io.volumes import read_volume
from prostate_cad.study import Study
from prostate_cad.volume import Array, Grid, Volume, compute_dice

from .harness import get_data_directory

Perturbation = Callable[[Study], Study]
IMAGES, MASKS = ("t2", "adc", "high_b"), ("gland", "pz")


def rescale_grid(grid: Grid, factors: Array) -> Grid:
    scale = np.diag([*factors, 1.0])
    scale[:3, 3] = (np.asarray(factors) - 1) / 2
    return Grid(tuple(np.rint(grid.shape / np.asarray(factors)).astype(int)), grid.affine @ scale)


def create_noise(grid: Grid, pixel_mm: float, seed: int) -> Array:
    """Unit noise with the grain of the acquisition, even where the file has been upsampled."""
    coarse = rescale_grid(grid, np.maximum([0, pixel_mm, pixel_mm] / grid.spacing_mm, 1))
    field = Volume(np.random.default_rng(seed).normal(size=coarse.shape), coarse)
    return field.resample_array(grid, extend=True)


def add_rician_noise(study: Study, image: Volume, fraction: float, pixel_mm: float) -> Volume:
    """With Rician noise of a `fraction` of the gland's median."""
    sigma = fraction * np.median(image.array[study.gland.resample_array(image.grid)])
    real, imaginary = (sigma * create_noise(image.grid, pixel_mm, seed) for seed in (1, 2))
    return Volume(np.hypot(image.array + real, imaginary) * (image.array > 0), image.grid)


def use_b_800(study: Study) -> Study:
    if not study.dwi:  # the cases without a series were acquired at 800, or do not say
        return study
    acquired = Volume(study.dwi.array[study.dwi.b_values.argmax()], study.dwi.grid)
    return replace(study, high_b=acquired, high_b_value=800.0)


def simulate_b_2000(study: Study) -> Study:
    decay = np.exp(-(2000 - (study.high_b_value or 1400)) * study.adc.array / 1e6)
    computed = Volume(study.high_b.array * decay, study.high_b.grid)
    return replace(study, high_b=add_rician_noise(study, computed, 0.15, 2), high_b_value=2000.0)


def create_adc_scaling(factor: float) -> Perturbation:
    return lambda study: replace(study, adc=Volume(study.adc.array * factor, study.adc.grid))


def thicken_slices(study: Study) -> Study:
    images = {role: getattr(study, role) for role in IMAGES}
    return replace(
        study, **{r: v.resample_to(rescale_grid(v.grid, [1.5, 1, 1])) for r, v in images.items()}
    )


def add_noise(study: Study) -> Study:
    adc = (study.adc.array + 100 * create_noise(study.adc.grid, 2, 3)) * (study.adc.array > 0)
    return replace(
        study,
        t2=add_rician_noise(study, study.t2, 0.1, 0.5),
        high_b=add_rician_noise(study, study.high_b, 0.15, 2),
        adc=Volume(adc, study.adc.grid),
    )


def create_diffusion_shift(axis: int, by_mm: float) -> Perturbation:
    def perturb(study: Study) -> Study:
        move = np.eye(4)
        move[axis, 3] = by_mm
        adc, high_b = (
            Volume(v.array, v.grid.apply_transform(move)) for v in (study.adc, study.high_b)
        )
        return replace(study, adc=adc, high_b=high_b)

    return perturb


def create_mask_dilation(by_mm: float) -> Perturbation:
    def perturb(study: Study) -> Study:
        gland = study.gland.crop_to_foreground(margin_mm=4)
        distance_mm = ndimage.distance_transform_edt(
            gland.array == (by_mm < 0), gland.grid.spacing_mm
        )
        gland = Volume(distance_mm <= by_mm if by_mm > 0 else distance_mm > -by_mm, gland.grid)
        return replace(study, gland=gland, pz=None)

    return perturb


def simulate_endorectal_coil(study: Study) -> Study:
    grid = study.high_b.grid
    rows, columns = np.indices(grid.shape[1:]) * grid.spacing_mm[1:, None, None]
    gland = study.gland.resample_array(grid).any(axis=0)
    distance_mm = np.hypot(rows - rows[gland].max() - 12, columns - columns[gland].mean())
    gain = 1 + 3 * np.exp(-np.maximum(distance_mm - 12, 0) / 15)
    return replace(study, high_b=Volume(study.high_b.array * gain, grid))


PERTURBATIONS: dict[str, Perturbation] = {
    "None": lambda study: study,
    "No PSA": lambda study: replace(study, psa=None),
    "b-value not given": lambda study: replace(study, high_b_value=None),
    "High-b acquired at 800": use_b_800,
    "High-b simulated at 2000, 15% noise": simulate_b_2000,
    "ADC × 0.75": create_adc_scaling(0.75),
    "ADC × 1.7": create_adc_scaling(1.7),
    "Slices 1.5 times as thick": thicken_slices,
    "Noise: T2 10%, high-b 15%, ADC 100": add_noise,
    "Endorectal coil": simulate_endorectal_coil,
    "Diffusion 3 mm forward": create_diffusion_shift(1, -3),
    "Diffusion 6 mm upward": create_diffusion_shift(2, 6),
    "Gland 2 mm too small": create_mask_dilation(-2),
}
SIZES_ML = (0.1, 0.5, 2, 10, 200)
TUMOURS_PER_SIZE = 26


def insert_tumour(study: Study, zones: Volume, lesion: Volume, rng: np.random.Generator) -> Study:
    """With another patient's tumour, stretched from that gland's box to this one's."""
    target_grid, source_grid = (
        study.gland.crop_to_foreground().grid,
        zones.crop_to_foreground().grid,
    )
    steps = np.divide(target_grid.shape, source_grid.shape)
    stretch = np.diag([*steps, 1.0])
    stretch[:3, 3] = (steps - 1) / 2
    shape = Volume(
        lesion.resample_array(source_grid), Grid(source_grid.shape, target_grid.affine @ stretch)
    )
    tumour = Volume(shape.resample_array(study.t2.grid) & study.gland.array, study.t2.grid)
    # Fractions of each diffusion voxel, blurred as by an acquisition with 2 mm pixels.
    grid = study.adc.grid
    fraction = Volume(tumour.array.astype("f4"), tumour.grid).resample_array(grid)
    fraction = ndimage.gaussian_filter(fraction, (0, *0.8 / grid.spacing_mm[1:]))
    b_value, high_b = study.high_b_value * 1e-6, study.high_b.resample_array(grid)
    unweighted = np.median(
        (high_b * np.exp(b_value * study.adc.array))[study.gland.resample_array(grid)]
    )
    adc = rng.uniform(700, 950) + 90 * create_noise(grid, 3, rng.integers(1000))
    signal = unweighted * rng.uniform(1, 1.3) * np.exp(-b_value * adc)
    dark = 0.65 * np.median(study.t2.array[study.gland.array])
    return replace(
        study,
        t2=Volume(np.where(tumour.array, dark, study.t2.array), tumour.grid),
        adc=Volume((fraction * adc + (1 - fraction) * study.adc.array).astype("f4"), grid),
        high_b=Volume((fraction * signal + (1 - fraction) * high_b).astype("f4"), grid),
        lesion=tumour,
        psa=None,
    )


def print_tumours() -> None:
    """Simulated tumours with real shapes and positions, in the patients without cancer."""
    rng, directory = np.random.default_rng(0), get_data_directory() / "anatomy"
    cases = read_cases(get_data_directory() / "mri" / "cases.csv")
    hosts = {case.name: load_study(**case.inputs) for case in cases if not case.cancer}
    hosts = {name: study for name, study in hosts.items() if study.high_b_value}
    files = sorted(directory.glob("*_lesion.nii.gz"))
    sizes_ml = np.array([read_volume(path).volume_ml for path in files])
    rows = []
    for low, high in pairwise(SIZES_ML):
        indices = rng.permutation(np.flatnonzero((sizes_ml > low) & (sizes_ml <= high)))
        for index, name in zip(indices[:TUMOURS_PER_SIZE], cycle(hosts)):
            lesion, zones = (
                read_volume(files[index].with_name(files[index].name.replace("lesion", part)))
                for part in ("lesion", "zones")
            )
            masks = (
                Volume(mask.array > 0, mask.grid).reorient_to_lps() for mask in (zones, lesion)
            )
            study = insert_tumour(hosts[name], *masks, rng)
            result = detect(replace(study, lesion=None))
            ground_truth, labels = study.lesion.resample_array(result.maps.grid), result.maps.labels
            touching = np.isin(labels, labels[ground_truth]) & (labels > 0)
            score = result.maps.detection[touching].max(initial=0)
            rows.append((study.lesion.volume_ml, score, compute_dice(touching, ground_truth) or 0))
    volumes_ml, scores, overlaps = np.transpose(rows)
    print(
        "\n| Simulated tumour | Found | Their median score | Their mean Dice |\n" + "|---" * 4 + "|"
    )
    for low, high in pairwise(SIZES_ML):
        sized = (volumes_ml > low) & (volumes_ml <= high)
        found = sized & (overlaps >= 0.18)  # an intersection over union of 0.1
        print(
            f"| {low} to {high} ml | {found.sum()} of {sized.sum()} "
            f"| {np.median(scores[found]):.2f} | {overlaps[found].mean():.2f} |"
        )


def print_changes() -> None:
    scores = {name: [] for name in PERTURBATIONS}
    for case in read_cases(get_data_directory() / "mri" / "cases.csv"):
        clean = load_study(**case.inputs)
        for name, perturb in PERTURBATIONS.items():
            altered = perturb(clean)
            roles = (*IMAGES, *MASKS, "high_b_value", "psa")
            study = load_study(**{role: getattr(altered, role) for role in roles})
            maps = detect(study, operating_point="sensitive").maps
            score = score_maps(maps, GroundTruth.from_study(clean), "gland")
            scores[name].append(
                replace(score, case=CaseInfo(case.name, case.name, bool(case.cancer)))
            )
    print("| Perturbation | Voxel AUC | Lesion AP | Patient AUC |\n" + "|---" * 4 + "|")
    for name in PERTURBATIONS:
        metrics = summarise(scores[name])
        print(
            f"| {name} | {metrics['voxel_auc']:.3f} | {metrics['lesion_ap']:.2f} "
            f"| {metrics['patient_auc']:.2f} |"
        )


def main() -> None:
    print_changes()
    print_tumours()


if __name__ == "__main__":
    main()
