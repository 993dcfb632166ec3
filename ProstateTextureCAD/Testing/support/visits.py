"""Simulated scans of a study: the patient translated, rotated and deformed, and a lesion grown."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from pydicom.uid import generate_uid
from scipy import ndimage
from scipy.spatial.transform import Rotation

from prostate_cad import load_study
from prostate_cad.io.tables import read_cases
from prostate_cad.volume import Volume, compute_bounding_box
from support import dicom

IMAGES = ("t2", "adc", "high_b")
MASKS = ("gland", "pz", "lesion")


def compute_centroid(mask):
    return mask.grid.to_lps(np.argwhere(mask.array).mean(axis=0))


@dataclass
class Pose:
    """How the tissue lies in a new scan. `map_to_source` takes its points to the original's."""

    centre: np.ndarray
    rotation: Rotation
    shift_mm: np.ndarray
    waves: np.ndarray  # of the smooth deformation: direction, amplitude and phase of each
    growth: tuple | None = None  # centre, radius in mm, and the factor on volume

    @classmethod
    def sample(cls, gland, seed, degrees=(6, 2, 2), deform_mm=1.5, growth=None):
        """`degrees` about each axis and `deform_mm` in all are standard deviations."""
        rng = np.random.default_rng(seed)
        waves = rng.normal(size=(3, 6, 3))
        waves[0] *= 2 * np.pi / 90 / np.linalg.norm(waves[0], axis=1, keepdims=True)
        # Each wave shears across its own direction, so the tissue keeps its volume.
        waves[1] = np.cross(waves[0], waves[1])
        waves[1] *= deform_mm / np.sqrt(3) / np.linalg.norm(waves[1], axis=1, keepdims=True)
        rotation = Rotation.from_rotvec(rng.normal(0, degrees), degrees=True)
        return cls(compute_centroid(gland), rotation, rng.uniform(-1.8, 1.8, 3), waves, growth)

    def map_to_source(self, points):
        points = (points - self.centre - self.shift_mm) @ self.rotation.as_matrix()
        for direction, amplitude, phase in zip(*self.waves, strict=True):
            points = points + np.sin(points @ direction + 9 * phase[0])[..., None] * amplitude
        points = points + self.centre
        if self.growth:
            centroid, radius, factor = self.growth
            grown_radius = radius * factor ** (1 / 3)
            distance_mm = np.linalg.norm(points - centroid, axis=-1, keepdims=True) + 1e-9
            knots = [0, grown_radius, max(grown_radius, radius) + 10, 1000]
            source_distance_mm = np.interp(distance_mm, knots, [0, radius, *knots[2:]])
            points = centroid + (points - centroid) * source_distance_mm / distance_mm
        return points


def define_growth(lesion, factor):
    """Scales everything within the lesion's radius, so its volume changes by exactly `factor`."""
    centroid = compute_centroid(lesion)
    radius_mm = np.linalg.norm(
        lesion.grid.to_lps(np.argwhere(lesion.array)) - centroid, axis=1
    ).max()
    return centroid, radius_mm + 1, factor


def simulate_rescan(study, pose, seed, table=None, images=IMAGES, field_mm=30):
    """Keywords of `load_study` for the scan, `field_mm` round the gland.

    Images get new noise, of 4% of the gland's median, and the ADC a bias of 3% and a shift of
    1 mm. `table` is a rigid 4 × 4 transform of all the headers.
    """
    rng = np.random.default_rng([seed, 1])
    table = np.eye(4) if table is None else table
    adc_shift_mm = rng.normal(0, 1, 3) * (1, 1, 0)
    inputs = {"psa": study.psa, "high_b_value": study.high_b_value if "adc" in images else None}
    sampling_points = {}
    for name in (*images, *MASKS):
        if (volume := getattr(study, name)) is None:
            continue
        is_diffusion, is_mask = name in IMAGES[1:], name in MASKS
        if (grid_key := (volume.grid.shape, volume.grid.affine.tobytes())) not in sampling_points:
            inside = study.gland.resample_array(volume.grid)
            grid = volume.grid.crop(compute_bounding_box(inside, field_mm / volume.grid.spacing_mm))
            points = grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1))
            sampling_points[grid_key] = grid, pose.map_to_source(points), inside
        grid, points, inside = sampling_points[grid_key]
        index = np.moveaxis(volume.grid.to_index(points + adc_shift_mm * is_diffusion), -1, 0)
        order = 1 if is_mask else 3
        values = ndimage.map_coordinates(volume.array, index, np.float32, order, "nearest")
        if not is_mask:
            noise = rng.normal(0, 0.04 * np.median(volume.array[inside]), values.shape)
            values = np.abs((values + noise) * rng.normal(1, 0.03)).astype(np.float32)
        inputs[name] = Volume(values >= 0.5 if is_mask else values, grid.apply_transform(table))
    return inputs


@cache
def load_real_study(data, number):
    """One of the real cases, without its multi-b series."""
    cases = {case.name: case for case in read_cases(data / "mri/cases.csv")}
    return load_study(**{**cases[f"ProstateX-{number:04d}"].inputs, "dwi": None})


def export_study(study, directory, name, date="20240517", series=IMAGES, **attributes):
    """Write a study as one man's DICOM export, and return its files."""
    identity = {
        "PatientName": f"{name}^Quentin",
        "PatientID": f"ID-{name}",
        "StudyDate": date,
        "StudyTime": "101500",
        "StudyInstanceUID": generate_uid(entropy_srcs=[name, date]),
        **attributes,
    }
    high_b = Volume(study.high_b.array * 4000 / study.high_b.array.max(), study.high_b.grid)
    datasets_by_series = {
        "t2": dicom.build_slices(study.t2, 4, **dicom.T2, **identity),
        "adc": dicom.build_slices(study.adc, 7, **dicom.ADC, **identity),
        "high_b": dicom.build_diffusion_slices([high_b], [study.high_b_value], 8, **identity),
    }
    for key, datasets in datasets_by_series.items():
        for number, dataset in enumerate(datasets):
            dataset.SeriesInstanceUID = generate_uid(entropy_srcs=[name, date, key])
            dataset.SOPInstanceUID = generate_uid(entropy_srcs=[name, date, key, str(number)])
    return dicom.write_series(directory, *(datasets_by_series[key] for key in series))
