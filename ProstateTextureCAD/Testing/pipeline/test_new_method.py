"""A method is one file and one line: everything else picks it up."""

import sys
from dataclasses import dataclass
from types import SimpleNamespace
from typing import ClassVar

import pytest

from prostate_cad import InputError, api, detect, evaluate, load_model, train
from prostate_cad.methods import registry
from prostate_cad.pipeline.contract import (
    Features,
    Method,
    MethodSource,
    UntrainedFit,
    stack_columns,
)
from prostate_cad.pipeline.images import preprocess_images
from prostate_cad.pipeline.settings import PixelMm
from prostate_cad.preprocessing.grid import build_working_grid, get_region_mask
from support.cohort import create_small_phantom, write_case


@dataclass(frozen=True, kw_only=True)
class LowAdc(Method[UntrainedFit]):
    name, title, source = "low-adc", "Low ADC", MethodSource("a test")
    variants: ClassVar = {"dwi": ("t2", "diffusion")}

    variant: str = "dwi"
    pixel_mm: PixelMm = 2.0

    def preprocess(self, study):
        return preprocess_images(
            study, build_working_grid(study, self.pixel_mm), self.required_inputs
        )

    def extract_features(self, images, names=None):
        assessed = images.restrict_to_coverage(get_region_mask(images.study))
        mask = assessed.resample_array(images.grid)
        columns = stack_columns({"adc": images.diffusion.adc[mask]})
        return Features(images.grid, mask, *columns, assessed)

    def fit(self, examples, warm_start=None):
        return UntrainedFit(("adc",))

    def score(self, fit, features):
        return -features.get_column("adc") / 100


def test_new_method_trains_evaluates_detects_and_is_listed(monkeypatch, tmp_path):
    module = SimpleNamespace(METHOD=LowAdc)
    monkeypatch.setitem(sys.modules, "prostate_cad.methods.low_adc", module)
    monkeypatch.setitem(registry.METHODS, "low-adc", "low_adc")
    cases = [write_case(create_small_phantom(n, n < 4), tmp_path / f"{n}") for n in range(1, 5)]
    assert evaluate(cases, method="low-adc", jobs=1)["voxel_auc"] > 0.9
    train(cases, "low-adc", tmp_path / "m.npz", settings={"pixel_mm": 1}, validate=False, jobs=1)
    assert (
        detect(create_small_phantom(0), model=load_model(tmp_path / "m.npz")).lesions[0].zone
        == "PZ"
    )
    assert list(api.feature_maps(create_small_phantom(0), "low-adc")) == ["adc"]
    assert registry.build_catalog()[-1]["settings"] == {"variant": "dwi", "pixel_mm": 2}
    with pytest.raises(InputError, match="pixel_mm"):
        train(cases, "low-adc", settings={"pixel_mm": 0}, jobs=1)
