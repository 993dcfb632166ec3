import pytest

from ProstateTextureCADLib import headless
from support.slicer_user import load_entry_module


def run_headless(*arguments):
    return headless.main(list(arguments))


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["detect", "--t2", "前立腺.nii", "--out", "out"], "前立腺.nii"),
        (["methods", "--scenes", "scenes"], "goes with detect or batch"),
        (["detect", "--scenes"], "expected one argument"),
    ],
)
def test_invalid_arguments_return_status_2(
    ready_home, arguments, said, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert run_headless(*arguments) == 2
    error = capsys.readouterr().err
    assert said in error and "Traceback" not in error and not list(tmp_path.iterdir())


def test_installation_requires_install_option(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PROSTATE_CAD_HOME", str(tmp_path))
    assert run_headless("methods") == 1
    assert "--install" in capsys.readouterr().err and not list(tmp_path.glob("pa*"))


def test_help_needs_no_installation(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PROSTATE_CAD_HOME", str(tmp_path))
    assert run_headless("help") == 0 and "--scenes" in capsys.readouterr().out


def test_self_test_passes(logic):
    load_entry_module().ProstateTextureCADTest().runTest()
    assert logic.case["findings"]["synthetic"]
