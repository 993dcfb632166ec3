import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The directory of real data."""
    directory = os.environ.get("PROSTATE_CAD_DATA")
    if not directory:
        pytest.skip("PROSTATE_CAD_DATA is not set")
    return Path(directory).resolve()


@pytest.fixture(scope="session", autouse=True)
def _isolate_cache(tmp_path_factory):
    os.environ["PROSTATE_CAD_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def cases(tmp_path_factory):
    """Eight synthetic patients; the first five have cancer."""
    from support.cohort import create_small_phantom, write_case  # Slicer's tests lack the engine

    directory = tmp_path_factory.mktemp("cohort")
    return [
        write_case(create_small_phantom(seed, seed <= 5), directory / f"case-{seed}")
        for seed in range(1, 9)
    ]


@pytest.fixture(scope="session")
def model(cases, tmp_path_factory):
    """The path of a model trained on the second to the sixth of `cases`."""
    from prostate_cad.cohort.train import train

    path = tmp_path_factory.mktemp("model") / "site.npz"
    train(cases[1:6], "baseline", path, validate=False, jobs=1)
    return path
