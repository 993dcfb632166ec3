import json
import os
from pathlib import Path

import pytest

from prostate_cad import InputError
from prostate_cad.io.output import is_intact, stage_output_directory, write_atomically


def write_output(directory, kind="detect", **files):
    with stage_output_directory(directory, kind, completion_file="done") as staging:
        for name, text in files.items():
            (staging / name).write_text(text)


def read_files(directory):
    return {path.name: path.read_text() for path in directory.glob("[!.]*")}


def test_rerun_replaces_only_manifest_files(tmp_path):
    (tmp_path / "notes").write_text("mine")
    write_output(tmp_path, "segment", gland="g")
    write_output(tmp_path, a="1", b="1", done="1")
    write_output(tmp_path, a="2", done="2")
    assert read_files(tmp_path) == {"notes": "mine", "gland": "g", "a": "2", "done": "2"}
    assert is_intact(tmp_path, "detect")


def test_modified_file_is_not_overwritten(tmp_path):
    write_output(tmp_path, a="1", done="1")
    (tmp_path / "a").write_text("edited")
    with pytest.raises(InputError, match="would be overwritten"):
        write_output(tmp_path, a="2", done="2")
    assert read_files(tmp_path) == {"a": "edited", "done": "1"}
    assert not is_intact(tmp_path, "detect")


def test_failed_run_preserves_previous_output(tmp_path):
    write_output(tmp_path / "old", done="1")
    for name in ("old", "new"):
        with (
            pytest.raises(OSError, match="full"),
            stage_output_directory(tmp_path / name, "detect") as staging,
        ):
            (staging / "done").write_text("2")
            raise OSError("full")
    assert read_files(tmp_path / "old") == {"done": "1"}
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("move_count", range(5))
def test_interrupted_publish_is_incomplete_and_recoverable(tmp_path, monkeypatch, move_count):
    write_output(tmp_path, a="1", b="1", done="1")
    replace, remaining_moves = Path.replace, iter(range(move_count))

    def replace_or_interrupt(self, target):
        if next(remaining_moves, None) is None:
            raise KeyboardInterrupt
        return replace(self, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace_or_interrupt)
        write_output(tmp_path, a="2", c="2", done="2")
    found = read_files(tmp_path)
    assert "done" not in found or (len(found) == 3 and len(set(found.values())) == 1)
    write_output(tmp_path, a="3", done="3")
    assert read_files(tmp_path) == {"a": "3", "done": "3"}


def test_manifest_paths_outside_directory_are_ignored(tmp_path):
    write_output(tmp_path / "other", a="1")
    ((name, digest),) = json.loads((tmp_path / "other/.prostate-cad-detect.json").read_text())
    (tmp_path / "out").mkdir()
    (tmp_path / "out/.prostate-cad-detect.json").write_text(
        json.dumps([[f"../other/{name}", digest]])
    )
    write_output(tmp_path / "out", done="2")
    assert read_files(tmp_path / "other") == {"a": "1"}


def test_unwritable_directory_raises_input_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot be written to"):
        write_output(tmp_path / "file" / "out", done="1")


def test_concurrent_run_is_rejected(tmp_path):
    with stage_output_directory(tmp_path, "detect") as staging:
        (staging / "done").write_text("first")
        with pytest.raises(InputError, match="Another run"):
            write_output(tmp_path, done="second")
        (tmp_path / "plain").mkdir()
        assert staging.stat().st_mode == (tmp_path / "plain").stat().st_mode
        (tmp_path / "plain").rmdir()
    assert read_files(tmp_path) == {"done": "first"}


def test_write_atomically_flushes_before_fsync(tmp_path, monkeypatch):
    sizes = []
    monkeypatch.setattr(os, "fsync", lambda handle: sizes.append(os.fstat(handle).st_size))
    write_atomically(tmp_path / "a", b"12345")
    assert sizes == [5]
