"""Slicer's side: set up, then run each test that standard input names, and print its outcome."""

import faulthandler
import json
import os
import subprocess
import sys
import traceback
from pathlib import Path

TESTING = Path(__file__).resolve().parents[2]
TIMEOUT_SECONDS = 900  # for one test, after which Slicer is ended


class RequestedTestRunner:
    """A pytest plugin that runs the tests asked for, in place of all that were collected."""

    def __init__(self):
        self.reports, self.broken = [], {}

    def pytest_collectreport(self, report):
        if report.failed:
            self.broken[Path(report.fspath).name] = report.longreprtext

    def pytest_runtest_logreport(self, report):
        self.reports.append(report)

    def pytest_runtestloop(self, session):
        from support.application.launch import RESULT_PREFIX

        for line in os.fdopen(0):  # Slicer gives sys.stdin to its own console
            path, name = json.loads(line)
            faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True, file=2)
            answer = self._run(session, Path(path), name)
            faulthandler.cancel_dump_traceback_later()
            os.write(1, f"{RESULT_PREFIX}{json.dumps(answer)}\n".encode())
        return True

    def _run(self, session, path, name):
        self.reports.clear()
        items = [i for i in session.items if (i.path, i.originalname) == (path, name)]
        for item in items:  # with the session as the next item, its fixtures stay
            item.ihook.pytest_runtest_protocol(item=item, nextitem=session)
        failed = [f"{r.nodeid}\n{r.longreprtext}" for r in self.reports if r.failed]
        return {
            "failed": failed if items else [self.broken.get(path.name, "It was not collected.")],
            "skipped": [report.longrepr[2] for report in self.reports if report.skipped],
        }


def install_packages():
    """Install the engine's packages as a user does, and pytest beside them, once."""
    from ProstateTextureCADLib.logic import Logic
    from support.application.launch import TOOLS_DIRECTORY_VARIABLE

    logic = Logic()
    if not logic.installation.has_packages:
        logic.install().wait()
    logic.close()
    logic.installation.kernel_directory.mkdir(exist_ok=True)
    # An edited kernel is compiled when a test first needs it.
    logic.installation.compilation_marker.touch()
    tools = Path(os.environ[TOOLS_DIRECTORY_VARIABLE], "test-tools")
    if not tools.exists():
        pip = ["PythonSlicer", "-m", "pip", "install", "--quiet", "--target", tools]
        subprocess.run([*pip, "pytest", "hypothesis"], check=True, stdin=subprocess.DEVNULL)
    # After Slicer's own packages. The tests use the engine to make files and expected values.
    sys.path += [str(tools), str(logic.installation.packages_directory)]
    os.environ["NUMBA_CACHE_DIR"] = str(logic.installation.kernel_directory)


def main():
    sys.path.append(str(TESTING))
    install_packages()
    import pytest

    options = ["--capture=no", "--quiet", "--quiet", "--tb=short", "--no-summary"]
    options += ["-p", "no:cacheprovider", "-p", "no:faulthandler"]
    options += ["-p", "support.application.fixtures", "--override-ini=addopts="]
    pytest.main(
        [str(TESTING / "application"), "--import-mode=importlib", *options], [RequestedTestRunner()]
    )


if __name__ == "__main__":
    try:
        main()
    except Exception:
        traceback.print_exc()
        sys.exit(1)
    sys.exit(0)
