"""The tree that CMake installs, set up for real in a bare Python and run outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from ProstateTextureCADLib.client.installation import MODULE_DIRECTORY
from support import slicer_app, slicer_headless

ROOT = MODULE_DIRECTORY.parent

# What Slicer's macro does with each listed file: it keeps a relative path's directories.
SLICER_CONFIG = """
set(Slicer_USE_FILE ${CMAKE_CURRENT_LIST_DIR}/Empty.cmake)
set(Slicer_EXTENSION_GENERATE_CONFIG ${Slicer_USE_FILE})
set(Slicer_EXTENSION_CPACK ${Slicer_USE_FILE})
macro(slicerMacroBuildScriptedModule)
  cmake_parse_arguments(MY "WITH_GENERIC_TESTS" "NAME" "SCRIPTS;RESOURCES" ${ARGN})
  if(MY_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "Unknown keywords: ${MY_UNPARSED_ARGUMENTS}")
  endif()
  foreach(file ${MY_SCRIPTS} ${MY_RESOURCES})
    if(NOT IS_ABSOLUTE ${file})
      get_filename_component(directory ${file} DIRECTORY)
      install(FILES ${file} DESTINATION qt-scripted-modules/${directory})
    endif()
  endforeach()
endmacro()
"""


def run_command(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def list_files(directory):
    paths = (path for path in directory.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(directory).as_posix() for path in paths if path.is_file()}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    cmake = shutil.which("cmake", path=Path(sys.executable).parent) or shutil.which("cmake")
    if not (cmake and shutil.which("c++") and shutil.which("make")):
        pytest.skip("building an extension takes CMake, make and a compiler")
    directory = tmp_path_factory.mktemp("extension")
    (directory / "SlicerConfig.cmake").write_text(SLICER_CONFIG)
    (directory / "Empty.cmake").touch()
    run_command(cmake, "-S", ROOT, "-B", directory / "build", f"-DSlicer_DIR={directory}")
    run_command(cmake, "--build", directory / "build")
    run_command(cmake, "--install", directory / "build", "--prefix", directory / "Slicer é")
    return directory / "Slicer é" / "qt-scripted-modules"


def test_installed_tree_is_complete(installed):
    source = {
        name for name in list_files(MODULE_DIRECTORY) if not re.match(r"Testing/|CMake|\.", name)
    }
    assert list_files(installed) == source
    assert [path.name for path in installed.glob("*.py")] == ["ProstateTextureCAD.py"]


def test_entry_file_meets_loader_and_index_requirements():
    entry = (MODULE_DIRECTORY / "ProstateTextureCAD.py").read_text("ascii")
    assert "class ProstateTextureCAD(ScriptedLoadableModule)" in entry and "#!" not in entry
    name = re.search(r"project\((\w+)\)", (ROOT / "CMakeLists.txt").read_text())[1]
    index_entry = json.loads((ROOT / f"{name}.json").read_text())
    assert {"$schema", "category", "scm_url"} <= index_entry.keys()
    assert f'parent.categories = ["{index_entry["category"]}"]' in entry


def test_install_and_detect_in_empty_environment(installed, phantom_files, tmp_path):
    venv.create(tmp_path / "python", with_pip=True)
    own_packages = list_files(tmp_path / "python")
    environment = {
        k: v for k, v in os.environ.items() if k not in ("NUMBA_CACHE_DIR", "PYTHONPATH")
    }
    environment["PATH"] = slicer_app.write_launcher(
        tmp_path / "bin", tmp_path / "python/bin/python"
    )
    environment["PROSTATE_CAD_HOME"] = str(private_directory := tmp_path / "private é")

    def run_headless(*arguments):
        script = installed / "ProstateTextureCADLib" / "headless.py"
        command = sys.executable, slicer_headless.__file__, script, "--", *arguments
        return run_command(*command, env=environment, cwd=tmp_path)

    try:
        assert "Set up in" in run_headless("--install")
        assert list_files(tmp_path / "python") == own_packages
        (packages,) = private_directory.glob("packages-*")
        assert (packages / "numba").is_dir() and not list(packages.glob("vtk*"))
        compiled = list_files(private_directory / "kernels")
        assert len(compiled) > 10

        inputs = [
            f"--{role.replace('_', '-')}={phantom_files[role]}"
            for role in ("t2", "adc", "high_b", "gland")
        ]
        assert "Patient score" in run_headless(
            "detect", *inputs, "--out", "out", "--scenes", "scenes"
        )
        lesions = json.loads((tmp_path / "out" / "findings.json").read_bytes())["lesions"]
        assert lesions[0]["sectors"][0].startswith("left") and list(tmp_path.glob("scenes/*.mrb"))
        assert list_files(private_directory / "kernels") == compiled, (
            "nothing is compiled at the first click"
        )
    finally:
        shutil.rmtree(private_directory, ignore_errors=True)  # a gigabyte, which pytest would keep
