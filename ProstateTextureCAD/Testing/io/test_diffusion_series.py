import contextlib
from dataclasses import replace

import nibabel
import nrrd
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prostate_cad import InputError, load_study
from prostate_cad.io.diffusion_series import (
    read_diffusion_series,
    read_number_table,
    validate_b_table,
    write_diffusion_series,
)
from prostate_cad.study import DiffusionSeries
from support.studies import (
    assert_results_match,
    create_clean_study,
    get_study_inputs,
    run_detection,
)

DIRECTIONS = (
    np.array([[1, 1, 0], [1, -1, 0], [1, 0, 1], [1, 0, -1], [0, 1, 1], [0, 1, -1]]) / 2**0.5
)


def write_dwi(directory, b_text, order=(0, 1, 2), bvec=None, flip_x=False):
    dwi = create_clean_study().dwi
    affine = np.diag([-1, -1, 1, 1]) @ dwi.grid.affine[:, [2, 1, 0, 3]]
    if flip_x:
        affine[:, 0] *= -1
    nibabel.Nifti1Image(dwi.array[list(order)].T, affine).to_filename(directory / "dwi.nii.gz")
    (directory / "dwi.bval").write_text(b_text, "utf-8")
    if bvec is not None:
        np.savetxt(directory / "dwi.bvec", bvec)
    return directory / "dwi.nii.gz"


def build_dti(directions):
    dwi = create_clean_study().dwi
    order = [0, *[2] * len(directions)]
    return DiffusionSeries(
        dwi.array[order], dwi.grid, dwi.b_values[order], np.vstack([[0, 0, 0], directions])
    )


@pytest.mark.parametrize(
    ("text", "order"),
    [
        ("50\r\n400\r\n800\r\n", (0, 1, 2)),
        ("\ufeff800, 50, 400", (2, 0, 1)),
        ("50 400 400 800", (0, 1, 1, 2)),
        ("50 1000000400 1000000800", (0, 1, 2)),
    ],
)
def test_reads_b_value_file_formats(tmp_path, text, order):
    expected = run_detection(**get_study_inputs(create_clean_study(), "t2", "dwi", "gland", "pz"))
    path = write_dwi(tmp_path, text, order)
    assert_results_match(
        expected,
        run_detection(**get_study_inputs(create_clean_study(), "t2", "gland", "pz", dwi=path)),
        0.999,
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 0 0", "a low and a high b-value"),
        ("50 400", "2 b-values, but dwi.nii.gz has 3 volumes"),
        ("800 400 50", "order of its volumes"),
        ("400 50 800", "order of its volumes"),
        ("0.05 0.4 0.8", "s/mm²"),
        ("50 nan 800", "not a table of numbers"),
        ("-50 400 800", "outside 0 to"),
    ],
)
def test_rejects_invalid_b_values(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        load_study(
            t2=create_clean_study().t2,
            gland=create_clean_study().gland,
            dwi=write_dwi(tmp_path, text),
        )


@pytest.mark.parametrize("flip_x", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
def test_converts_fsl_gradients_to_lps(tmp_path, flip_x, transposed):
    table = np.array([[0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    path = write_dwi(
        tmp_path, "50 800 800 800", (0, 2, 2, 2), table.T if transposed else table, flip_x
    )
    assert np.allclose(read_diffusion_series(path).gradients[1:], np.diag([-1, 1, 1]))


def test_nrrd_gradient_length_scales_b_value(tmp_path):
    header = {
        "space": "right-anterior-superior",
        "kinds": ["list", "space", "space", "space"],
        "space directions": [[np.nan] * 3, *np.eye(3)],
        "measurement frame": [[0, 1, 0], [-1, 0, 0], [0, 0, 1]],
        "DWMRI_b-value": "800",
        "DWMRI_gradient_0000": "0 0 0",
        "DWMRI_gradient_0001": "0.5 0 0",
        "DWMRI_gradient_0002": "0 0 1",
    }
    nrrd.write(str(tmp_path / "a.nrrd"), np.ones((3, 4, 4, 4), np.int16), header)
    series = validate_b_table(read_diffusion_series(tmp_path / "a.nrrd"), "dwi", "a")
    assert series.b_values.tolist() == [0, 200, 800]
    assert np.allclose(np.abs(series.gradients), [[0, 0, 0], [0, 1, 0], [0, 0, 1]])


@pytest.mark.parametrize(
    ("kind", "components"),
    [
        ("3D-symmetric-matrix", [0, 1, 2, 4, 5, 8]),
        ("3D-masked-symmetric-matrix", [9, 0, 1, 2, 4, 5, 8]),
        ("3D-matrix", range(9)),
        ("list", [0, 1, 4, 2, 5, 8]),
        ("list", [0, 4, 8, 1, 2, 5]),
    ],
)
def test_reads_each_tensor_component_order(tmp_path, kind, components):
    tensor = np.array([[15, 1, 2], [1, 12, -3], [2, -3, 10]]) * 1e-4
    values = np.append(tensor, 1)[list(components)].astype(np.float32)
    header = {
        "space": "left-posterior-superior",
        "kinds": [kind, "space", "space", "space"],
        "space directions": [[np.nan] * 3, *np.eye(3)],
    }
    nrrd.write(str(tmp_path / "a.nrrd"), np.tile(values[:, None, None, None], (4, 4, 4)), header)
    assert np.allclose(load_study(dti=tmp_path / "a.nrrd").dti.array, tensor * 1e6)


def test_dti_requires_six_directions_and_drops_trace_image():
    for few in (DIRECTIONS[:5], np.vstack([DIRECTIONS[:3], -DIRECTIONS[:3]])):
        with pytest.raises(InputError, match="under six"):
            validate_b_table(build_dti(few), "dti", "a")
    with pytest.raises(InputError, match=r"\.bvec"):
        validate_b_table(replace(build_dti(DIRECTIONS), gradients=None), "dti", "a")
    assert len(validate_b_table(build_dti([*DIRECTIONS, [0, 0, 0]]), "dti", "a").array) == 7


def test_series_round_trips(tmp_path):
    series = build_dti(DIRECTIONS)
    write_diffusion_series(series, tmp_path / "a.nrrd")
    read = read_diffusion_series(tmp_path / "a.nrrd")
    for field in ("array", "b_values", "gradients"):
        assert np.allclose(getattr(read, field), getattr(series, field))


@given(st.binary() | st.text("0123456789 .,-e\n;na").map(str.encode))
def test_any_b_value_file_parses_or_raises_input_error(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "fuzz.bval"
    path.write_bytes(content)
    with contextlib.suppress(InputError):
        table = read_number_table(path)
        assert table.ndim == 2
        assert np.isfinite(table).all()


@pytest.mark.parametrize(
    "fields",
    [
        {"gradient_0001": "1 1 0", "gradient_0002": "2 2 0", "gradient_0003": "2 2 0"},
        {"gradient_0001": "0.5 0.5 0", "gradient_0002": "1 1 0", "NEX_0002": "2"},
        {"B-matrix_0001": "50 50 0 50 0 0", "B-matrix_0002": "200 200 0 200 0 0", "NEX_0002": "2"},
    ],
)
def test_reads_na_mic_gradients_in_non_orthonormal_frame(tmp_path, fields):
    header = {
        "space": "left-posterior-superior",
        "kinds": ["space", "space", "space", "list"],
        "space directions": [*np.eye(3), [np.nan] * 3],
        "measurement frame": [[1.02, 0.004, 0], [0, 0.99, 0], [0, 0, 1]],
        "modality": "DWMRI",
    }
    fields = {"b-value": "800", "gradient_0000": "0 0 0"} | fields
    header |= {f"DWMRI_{key}": value for key, value in fields.items()}
    nrrd.write(str(tmp_path / "a.nrrd"), np.ones((4, 4, 4, 4), np.int16), header)
    series = validate_b_table(read_diffusion_series(tmp_path / "a.nrrd"), "dwi", "a")
    assert series.b_values.tolist() == [0, 200, 800, 800]
    assert np.allclose(np.abs(series.gradients @ DIRECTIONS[0]), [0, 1, 1, 1], atol=1e-4)
