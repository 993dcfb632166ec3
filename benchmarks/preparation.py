"""Preparing images, beside SimpleITK, SciPy and DIPY on the same arrays."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from prostate_cad.io.diffusion_series import read_diffusion_series
from prostate_cad.loading import load_study
from prostate_cad.preprocessing.bias_field import correct_bias_field
from prostate_cad.preprocessing.denoising import apply_anisotropic_diffusion, apply_median_filter
from prostate_cad.preprocessing.diffusion import preprocess_diffusion
from prostate_cad.preprocessing.dti import compute_tensor_maps
from prostate_cad.preprocessing.grid import build_working_grid
from prostate_cad.study import Study
from prostate_cad.volume import Volume

from .harness import BenchmarkResult, get_benchmark_cases, get_data_directory, measure_best_time


def measure() -> Iterator[BenchmarkResult]:
    for size, inputs in get_benchmark_cases().items():
        study = load_study(**inputs)
        grid = build_working_grid(study, 0.8)
        crop = Volume(study.image.resample_array(grid), grid)
        yield BenchmarkResult(
            f"N4, whole T2, {size}",
            measure_best_time(partial(correct_bias_field, study.image)),
            "SimpleITK, equally shrunk",
            measure_best_time(partial(_run_itk_n4, study.image), 1),
        )
        yield BenchmarkResult(
            f"3 × 3 median, {size}",
            measure_best_time(partial(apply_median_filter, crop.array)),
            "SciPy",
            measure_best_time(partial(ndimage.median_filter, crop.array, (1, 3, 3))),
        )
        yield BenchmarkResult(
            f"Anisotropic diffusion, {size}",
            measure_best_time(partial(apply_anisotropic_diffusion, crop.array, 50)),
            "SimpleITK, by slice",
            measure_best_time(partial(_run_itk_diffusion, crop)),
        )
        for motion, transform in (
            ("translation", sitk.TranslationTransform),
            ("affine", sitk.AffineTransform),
        ):
            yield BenchmarkResult(
                f"Diffusion maps with {motion} registration, {size}",
                measure_best_time(partial(preprocess_diffusion, study, grid, registration=motion)),
                "SimpleITK's registration alone",
                measure_best_time(partial(_run_itk_registration, crop, study.adc, transform)),
                "its Mattes mutual information, from one start",
            )
    yield _measure_tensor_fit()


def _run_itk_n4(volume: Volume) -> sitk.Image:
    image, fitter = volume.to_sitk(), sitk.N4BiasFieldCorrectionImageFilter()
    fitter.SetMaximumNumberOfIterations([100] * 3)
    fitter.Execute(sitk.BinShrink(image, [round(6 / image.GetSpacing()[0])] * 2 + [1]))
    return image / sitk.Exp(fitter.GetLogBiasFieldAsImage(image))


def _run_itk_diffusion(volume: Volume) -> list[sitk.Image]:
    return [
        sitk.GradientAnisotropicDiffusion(sitk.GetImageFromArray(plane), 0.125, 1, 1, 5)
        for plane in volume.array
    ]


def _run_itk_registration(fixed: Volume, moving: Volume, kind: type) -> sitk.Transform:
    transform = kind(3)
    if kind is sitk.AffineTransform:
        transform.SetCenter(fixed.grid.get_corners_lps().mean(axis=0).tolist())
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMattesMutualInformation(32)
    method.SetShrinkFactorsPerLevel([2])
    method.SetSmoothingSigmasPerLevel([1])
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(1, 0.02, 100)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetInitialTransform(transform)
    return method.Execute(fixed.to_sitk(), moving.to_sitk())


def _measure_tensor_fit() -> BenchmarkResult:
    from dipy.core.gradients import gradient_table
    from dipy.reconst.dti import TensorModel

    series = read_diffusion_series(get_data_directory() / "dti/ProstateX-0218/dti.nii.gz")
    model = TensorModel(gradient_table(series.b_values, bvecs=series.gradients), fit_method="LS")
    signal = np.ascontiguousarray(np.moveaxis(series.array, 0, -1))

    def run_peer() -> object:
        fit = model.fit(signal)
        return fit.md, fit.fa

    ours = measure_best_time(partial(compute_tensor_maps, Study(series.grid, dti=series)))
    return BenchmarkResult(
        "Tensor fit, MD and FA, 65 volumes",
        ours,
        "DIPY, least squares",
        measure_best_time(run_peer, 1),
    )
