import json
from dataclasses import dataclass

import numpy as np
import pytest

from prostate_cad import InputError
from prostate_cad.learning.scaling import fit_min_max_scaler
from prostate_cad.learning.storage import read_archive, storable, write_archive

SCALER = fit_min_max_scaler(np.array([[1.0], [5.0]]))


def test_renamed_class_and_fields_keep_their_stored_names(tmp_path):
    write_archive(path := tmp_path / "model.npz", {}, SCALER)
    layout = json.loads(np.load(path)["layout"].item())
    assert layout["type"] == "Scaling"
    assert list(layout["fields"]) == ["origin", "unit", "lowest", "highest"]
    assert read_archive(path)[1].transform(np.array([[2.0]])) == 0.25


@pytest.mark.parametrize(("stored", "kind"), [("Scaling", "class"), ("unit", "field")])
def test_unknown_stored_name_raises(tmp_path, stored, kind):
    write_archive(path := tmp_path / "model.npz", {}, SCALER)
    arrays = dict(np.load(path))
    np.savez(path, **arrays | {"layout": arrays["layout"].item().replace(stored, "scale")})
    with pytest.raises(InputError, match=f"unknown {kind} 'scale'"):
        read_archive(path)


@pytest.mark.parametrize("attributes", [{}, {"stored_name": "Scaling"}])
def test_missing_or_duplicate_stored_name_raises(attributes):
    with pytest.raises(TypeError, match="stored_name"):
        storable(dataclass(type("Other", (), attributes)))
