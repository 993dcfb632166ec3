import gzip
import re

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from prostate_cad import InputError, load_study
from prostate_cad.io.volumes import hash_volume_file, read_volume
from prostate_cad.volume import Volume
from support.dicom import create_noise_volume
from support.studies import create_clean_study, save_volume

RAS = np.diag([-1, -1, 1, 1])


def write_nifti(path, volume, sform=None, codes=(1, 1), slope=None):
    affine = RAS @ volume.grid.affine[:, [2, 1, 0, 3]]
    image = nibabel.Nifti1Image(volume.array.T, None)
    image.set_qform(affine, codes[0])
    image.set_sform(affine if sform is None else sform(affine), codes[1])
    if slope:
        image.header.set_slope_inter(slope, 0)
    image.to_filename(path)
    return path


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd"])
@pytest.mark.parametrize("dtype", [np.int16, np.uint16, np.int32, np.uint64, np.float64])
def test_formats_and_dtypes_load_identically(tmp_path, suffix, dtype):
    adc = create_clean_study().adc
    directory = tmp_path / "Müller 前立腺 a b"
    directory.mkdir()
    stored = Volume(adc.array.astype(dtype), adc.grid)
    study = load_study(
        t2=create_clean_study().t2, adc=save_volume(stored, directory / f"adc{suffix}")
    )
    assert np.allclose(study.adc.array, adc.array, atol=1)
    assert np.allclose(study.adc.grid.affine, adc.grid.affine, atol=1e-4)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("kept_fraction", [0, 0.001, 0.5, 0.995])
def test_rejects_truncated_file(tmp_path, suffix, kept_fraction):
    path = save_volume(create_clean_study().adc, tmp_path / f"adc{suffix}")
    content = path.read_bytes()
    path.write_bytes(content[: int(kept_fraction * len(content))])
    with pytest.raises(InputError, match=re.escape(str(path))):
        read_volume(path)


def test_rejects_truncated_nifti_in_valid_gzip(tmp_path):
    content = save_volume(create_clean_study().adc, tmp_path / "adc.nii").read_bytes()
    (tmp_path / "adc.nii.gz").write_bytes(gzip.compress(content[:-100]))
    (tmp_path / "adc.nii").unlink()
    with pytest.raises(InputError, match="cut short"):
        read_volume(tmp_path / "adc.nii.gz")


def test_ignores_uncompressed_file_with_same_stem(tmp_path):
    adc = create_clean_study().adc
    save_volume(Volume(adc.array * 2, adc.grid), tmp_path / "adc.nii")
    path = save_volume(adc, tmp_path / "adc.nii.gz")
    try:
        assert np.array_equal(read_volume(path).array, adc.array)
    except InputError as error:
        assert "adc.nii" in str(error)


def test_applies_nifti_rescale_slope(tmp_path):
    adc = create_clean_study().adc
    stored = Volume((adc.array / 4).astype(np.int16), adc.grid)
    assert np.allclose(
        read_volume(write_nifti(tmp_path / "a.nii", stored, slope=4)).array, adc.array, atol=4
    )


def test_accepts_direction_with_rounding_error(tmp_path):
    def add_rounding_error(affine):
        return affine + np.pad(np.full((3, 3), 1e-3), (0, 1))

    volume = read_volume(
        write_nifti(tmp_path / "a.nii", create_clean_study().adc, add_rounding_error, codes=(0, 1))
    )
    assert np.allclose(volume.grid.affine, create_clean_study().adc.grid.affine, atol=0.01)


def test_rejects_shear_and_missing_orientation(tmp_path):
    def add_shear(affine):
        affine[0, 2] = 1
        return affine

    with pytest.raises(InputError, match="sheared"):
        read_volume(
            write_nifti(tmp_path / "a.nii", create_clean_study().adc, add_shear, codes=(0, 1))
        )
    with pytest.raises(InputError, match="left and right"):
        read_volume(write_nifti(tmp_path / "b.nii", create_clean_study().adc, codes=(0, 0)))


def test_rejects_nrrd_without_space(tmp_path):
    header = b"NRRD0004\ntype: uchar\ndimension: 3\nsizes: 2 2 2\nencoding: raw\n\n"
    (tmp_path / "a.nrrd").write_bytes(header + bytes(range(8)))
    with pytest.raises(InputError, match="left and right"):
        read_volume(tmp_path / "a.nrrd")


def test_rejects_oversized_image_from_header(tmp_path):
    header = "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 9000 9000 9000\nencoding: raw\n\n"
    (tmp_path / "huge.nrrd").write_text(header)
    with pytest.raises(InputError, match=r"huge\.nrrd is too large"):
        read_volume(tmp_path / "huge.nrrd")


def test_hash_covers_detached_data(tmp_path):
    adc, path = create_clean_study().adc, tmp_path / "adc.nhdr"
    assert hash_volume_file(save_volume(adc, path)) != hash_volume_file(
        save_volume(Volume(adc.array + 1, adc.grid), path)
    )


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_nifti_2_in_metres_matches_itk_nifti_1(tmp_path, name):
    first = nibabel.load(write_nifti(tmp_path / "first.nii", create_noise_volume()))
    expected = Volume.from_sitk(sitk.ReadImage(tmp_path / "first.nii"))
    second = nibabel.Nifti2Image(first.get_fdata(), np.diag([1e-3] * 3 + [1]) @ first.affine)
    second.header.set_xyzt_units("meter")
    second.to_filename(tmp_path / name)
    for path in (tmp_path / "first.nii", tmp_path / name):
        assert np.array_equal(read_volume(path).array, expected.array)
        assert np.allclose(read_volume(path).grid.affine, expected.grid.affine, atol=1e-4)


@pytest.mark.parametrize("codes", [(1, 1), (1, 2), (2, 1)])
def test_rejects_inconsistent_qform_and_sform(tmp_path, codes):
    def add_offset(affine):
        affine[1, 3] += 4
        return affine

    with pytest.raises(InputError, match=r"qform and its sform, which are up to 4\.0 mm"):
        read_volume(write_nifti(tmp_path / "a.nii", create_noise_volume(), add_offset, codes))


def test_sform_overrides_pixdim(tmp_path):
    image = nibabel.load(write_nifti(tmp_path / "a.nii", create_noise_volume(), codes=(0, 2)))
    image.header["pixdim"][1:4] = 1
    image.to_filename(tmp_path / "b.nii")
    assert np.allclose(
        read_volume(tmp_path / "b.nii").grid.affine, create_noise_volume().grid.affine, atol=1e-4
    )


@pytest.mark.parametrize("name", ["b.nrrd", "b.mhd", "b.mha"])
def test_reads_file_with_nifti_metadata_fields(tmp_path, name):
    sitk.WriteImage(
        sitk.ReadImage(write_nifti(tmp_path / "a.nii", create_noise_volume())),
        tmp_path / name,
        True,
    )
    assert np.array_equal(read_volume(tmp_path / name).array, create_noise_volume().array)


def test_selects_volume_by_index(tmp_path):
    t2 = create_clean_study().t2
    adc = create_clean_study().adc.resample_array(t2.grid)
    path = write_nifti(tmp_path / "both.nii.gz", Volume(np.stack([t2.array, adc]), t2.grid))
    study = load_study(t2=f"{path}:0", adc=f"{path}:1")
    assert np.array_equal(study.t2.array, t2.array) and np.array_equal(study.adc.array, adc)
    for source in (path, f"{path}:2", f"{path}:adc"):
        with pytest.raises(InputError, match="from FILE:0 to FILE:1"):
            load_study(t2=source)


def test_does_not_decompress_trailing_data(tmp_path):
    """The tail here is no gzip at all, so reading into it would fail."""
    packed = gzip.compress(
        write_nifti(tmp_path / "a.nii", create_noise_volume()).read_bytes() + bytes(2**22)
    )
    (tmp_path / "b.nii.gz").write_bytes(packed + b"not gzip")
    assert np.array_equal(read_volume(tmp_path / "b.nii.gz").array, create_noise_volume().array)


@pytest.mark.parametrize("name", ["a.nrrd", "a.nhdr", "a.mha"])
def test_rejects_oversized_header(tmp_path, name):
    image = create_noise_volume().to_sitk()
    for index in range(300):
        image.SetMetaData(f"note{index}", "x" * 1000)
    sitk.WriteImage(image, tmp_path / name)
    if name.endswith("mha"):  # its writer shortens long fields
        (tmp_path / name).write_bytes(b"Comment = x\n" * 30_000 + (tmp_path / name).read_bytes())
    with pytest.raises(InputError, match="256 KB limit"):
        load_study(t2=tmp_path / name)


@pytest.mark.parametrize("role", ["t2", "adc", "gland"])
@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_rejects_spacing_in_other_unit(role, factor):
    images = {name: getattr(create_clean_study(), name) for name in ("t2", "adc", "gland")}
    images[role] = Volume(
        images[role].array, images[role].grid.apply_transform(np.diag([factor] * 3 + [1]))
    )
    with pytest.raises(InputError, match="another unit"):
        load_study(**images)


def test_hash_covers_data_file_patterns(tmp_path):
    (tmp_path / "a.mhd").write_text("NDims = 3\nElementDataFile = slice%02d.bin 1 2 1\n")
    (tmp_path / "a.nhdr").write_text("NRRD0004\ndata file: slice02.bin\n")
    hashes = set()
    for content in (b"1", b"2"):
        (tmp_path / "slice02.bin").write_bytes(content)
        hashes |= {hash_volume_file(tmp_path / name) for name in ("a.mhd", "a.nhdr")}
    assert len(hashes) == 4
