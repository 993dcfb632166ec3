"""Recipes for the papers' bundled models and the baseline, each with its default settings."""

from ..methods.baseline import Baseline
from ..methods.radiomic_svm import RadiomicSvm
from ..methods.textons import Textons
from ..methods.tfm import TextureFeatureModels
from ..methods.whole_gland import WholeGland
from .recipes import create_model_recipe

RECIPES = [
    create_model_recipe(Baseline()),
    create_model_recipe(RadiomicSvm(variant="t2")),
    create_model_recipe(RadiomicSvm(variant="t2-adc")),
    create_model_recipe(RadiomicSvm(variant="t2-dwi")),
    create_model_recipe(Textons()),
    create_model_recipe(TextureFeatureModels(variant="adc")),
    create_model_recipe(TextureFeatureModels(variant="multi-b")),
    # As in the paper, every patient of this cohort has a suspicious finding.
    create_model_recipe(WholeGland(variant="t2-adc-psa"), cohorts=["prostatex"]),
    create_model_recipe(WholeGland(variant="t2-dwi-psa")),
]
