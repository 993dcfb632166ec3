"""The tests in this directory run inside 3D Slicer, whose launcher the variable SLICER names.

Here they are only listed, without importing them. One Slicer, started at the first of them, runs
each in turn with a pytest of its own: see support/application.
"""

import ast
import os

import pytest

from support.application.launch import TOOLS_DIRECTORY_VARIABLE, SlicerProcess

_APPLICATION = pytest.StashKey()


def pytest_pycollect_makemodule(module_path, parent):
    return (
        None
        if TOOLS_DIRECTORY_VARIABLE in os.environ
        else SlicerFile.from_parent(parent, path=module_path)
    )


class SlicerFile(pytest.File):
    def collect(self):
        for node in ast.parse(self.path.read_bytes()).body:
            if isinstance(node, ast.FunctionDef) and node.name.startswith("test_"):
                test = SlicerTest.from_parent(self, name=node.name)
                reason = "SLICER does not name 3D Slicer's launcher"
                test.add_marker(pytest.mark.skipif(not os.environ.get("SLICER"), reason=reason))
                yield test


class SlicerTest(pytest.Item):
    def runtest(self):
        config = self.config
        if _APPLICATION not in config.stash:
            config.stash[_APPLICATION] = SlicerProcess(
                os.environ["SLICER"], config.cache.mkdir("slicer")
            )
            config.add_cleanup(config.stash[_APPLICATION].close)
        answer, output = config.stash[_APPLICATION].run(self.path, self.name)
        self.add_report_section("call", "Slicer", output)
        if answer["failed"]:
            pytest.fail("\n".join(answer["failed"]), pytrace=False)
        if answer["skipped"]:
            pytest.skip(answer["skipped"][0])

    def reportinfo(self):
        return self.path, 0, self.name
