import contextlib
import json
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prostate_cad import InputError, detect, load_model, load_study
from prostate_cad.io.tables import read_cases
from prostate_cad.report.page import render
from support.studies import BUNDLED_MODEL_PATHS, create_clean_study

FUSION = BUNDLED_MODEL_PATHS["fusion.t2-dwi"]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=3,
)


def write_altered_model(path, change=None, **arrays):
    stored = dict(np.load(FUSION, allow_pickle=False))
    card = json.loads(stored["card"].item())
    if change:
        change(card)
    np.savez(path, **stored | {"card": json.dumps(card)} | arrays)
    return path


@pytest.mark.parametrize("name", BUNDLED_MODEL_PATHS)
def test_a_bundled_model_has_a_card_and_saves_unchanged(tmp_path, name):
    model = load_model(BUNDLED_MODEL_PATHS[name])
    assert "non-commercial" in model.card["licence"]
    assert model.card["validation"]["protocol"] == "5-fold by patient"
    model.save(tmp_path / "copy.npz")
    first, second = np.load(BUNDLED_MODEL_PATHS[name]), np.load(tmp_path / "copy.npz")
    assert all(np.array_equal(first[key], second[key]) for key in {*first, *second})


def test_damaged_hostile_and_newer_files_get_a_message(tmp_path):
    class Hostile:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "cut.npz").write_bytes(FUSION.read_bytes()[:900])
    with (
        zipfile.ZipFile(tmp_path / "bomb.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bomb,
        bomb.open("card.npy", "w") as member,
    ):
        for _ in range(257):
            member.write(bytes(2**20))
    faults = {
        tmp_path / "cut.npz": "not a usable model",
        tmp_path / "bomb.npz": "over the limit",
        write_altered_model(
            tmp_path / "a.npz", array_0=np.array([Hostile()])
        ): "not a usable model",
        write_altered_model(tmp_path / "b.npz", array_0=np.ones(7)): "not a usable model",
        write_altered_model(
            tmp_path / "c.npz", lambda card: card.update(format_version=2)
        ): "newer version",
        write_altered_model(tmp_path / "d.npz", lambda card: card.update(method="os")): "no method",
        write_altered_model(
            tmp_path / "e.npz", lambda card: card["settings"].update(pixel_mm=1e-4)
        ): "pixel_mm",
    }
    for path, cause in faults.items():
        with pytest.raises(InputError, match=f"{path.name}.*{cause}"):
            load_model(path)
    assert not (tmp_path / "ran").exists()


@settings(max_examples=60)
@given(st.data())
def test_any_card_gives_a_result_or_a_message(tmp_path_factory, data):
    def change(card):
        part = data.draw(st.sampled_from([card, card["settings"], card["validation"]]))
        part[data.draw(st.sampled_from(sorted(part)))] = data.draw(JSON)

    path = write_altered_model(tmp_path_factory.getbasetemp() / "fuzz.npz", change)
    with contextlib.suppress(InputError):
        assert "research" in render(detect(create_clean_study(), model=path))


@pytest.mark.parametrize("name", BUNDLED_MODEL_PATHS)
def test_bundled_model_reaches_its_threshold_and_flags_chance_results(data, name):
    case = next(c for c in read_cases(data / "mri/cases.csv") if c.name == "ProstateX-0014")
    result = detect(
        load_study(**case.inputs), model=BUNDLED_MODEL_PATHS[name], operating_point="sensitive"
    )
    if result.maps:
        assert 0 < result.maps.binary[result.maps.region].mean() < 0.8
    at_chance = result.model.card["validation"]["patient_auc_interval"][0] <= 0.5
    assert any("no better than chance" in flag for flag in result.flags) == at_chance
