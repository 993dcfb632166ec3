"""Export the features that methods learn from, as maps on the T2's grid."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ..anatomy.segmentation import segment_missing_anatomy
from ..preprocessing.grid import build_working_grid, get_region_mask
from ..study import Study
from ..volume import Array, Grid, Mask, Volume
from .contract import Method
from .detection import extract_study_features, prepare_anatomy
from .images import preprocess_images
from .prediction import resample_valid_voxels

_DTI_PIXEL_MM = 0.8


def compute_method_maps(
    study: Study, method: Method, names: Sequence[str] | None
) -> dict[str, Volume]:
    """Compute a method's features as maps.

    Parameters
    ----------
    study : Study
    method : Method
    names : sequence of str, optional
        By default, all of its features.

    Returns
    -------
    dict of Volume
        On a crop of the T2's grid, with NaN outside the assessed region.
    """
    features = extract_study_features(
        method, method.preprocess(prepare_anatomy(study, method)), names
    )
    images = {
        name: features.scatter_to_image(features.get_column(name))
        for name in names or features.names
    }
    return _resample_to_region(images, features.grid, features.region, features.assessed)


def compute_dti_feature_maps(study: Study) -> dict[str, Volume]:
    """Compute the 20 tensor features of `study` in the gland, as `compute_method_maps` does."""
    study = segment_missing_anatomy(study, pz=None)
    grid, region = build_working_grid(study, _DTI_PIXEL_MM), get_region_mask(study)
    dti = preprocess_images(study, grid, ["dti"], registration="affine").dti
    region = Volume(
        region.array & Volume(dti.covered, grid).resample_array(region.grid), region.grid
    )
    return _resample_to_region(dti.maps, grid, region.resample_array(grid), region)


def _resample_to_region(
    images: Mapping[str, Array], grid: Grid, valid: Mask, region: Volume
) -> dict[str, Volume]:
    def resample(image: Array) -> Volume:
        values = resample_valid_voxels(Volume(image, grid), valid, region.grid)
        return Volume(np.where(region.array, values, np.float32("nan")), region.grid)

    return {name: resample(images[name]) for name in sorted(images)}
