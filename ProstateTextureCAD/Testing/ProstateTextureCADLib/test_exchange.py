import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from ProstateTextureCADLib.exchange import ImageMessage, Patch, decode, encode

masks = arrays(bool, array_shapes(min_dims=3, max_dims=3, max_side=5))


@given(masks, st.tuples(*[st.integers(0, 3)] * 3))
def test_patch_round_trips_at_any_offset(mask, before):
    padded = np.pad(mask, [(count, 2) for count in before])
    patch = Patch.crop(padded)
    assert np.array_equal(patch.expand(padded.shape), padded)
    assert patch.checksum == Patch.crop(mask, before).checksum
    box = (slice(1, 3), slice(0, 2), slice(2, 3))
    assert np.array_equal(patch.extract_box(box), padded[box])


def test_checksum_depends_on_offset():
    mask = np.ones((1, 2, 2), bool)
    assert Patch.crop(mask, (0, 0, 1)).checksum != Patch.crop(mask).checksum


def test_arrays_and_text_round_trip(tmp_path):
    image = ImageMessage(
        np.arange(24, dtype=np.int16).reshape(2, 3, 4).T, np.eye(4), np.array([0, 8.0])
    )
    line = encode({"前立腺\n": [image, tmp_path, np.float32(0.5)]}, tmp_path)
    assert line.isascii() and "\n" not in line
    received, path, number = decode(line, tmp_path)["前立腺\n"]
    assert received.array.dtype == np.int16 and np.array_equal(received.array, image.array)
    assert (received.gradients, path, number) == (None, str(tmp_path), 0.5)


@given(st.lists(st.sets(st.integers(0, 2)), max_size=5))
def test_cached_image_is_not_resent(tmp_path, requests):
    sender, receiver, last = set(), {}, set()
    for numbers in requests:
        images = [ImageMessage(np.full((1, 1, 1), n), np.eye(4), key=str(n)) for n in numbers]
        line = encode(images, tmp_path, sender)
        assert line.count("$array") == len(numbers) + len(numbers - last)
        assert [image.array.item() for image in decode(line, tmp_path, receiver)] == list(numbers)
        last = numbers
