"""Starting 3D Slicer on a virtual screen, and asking it to run one test after another."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

TOOLS_DIRECTORY_VARIABLE = (
    "PROSTATE_CAD_TESTS_INSIDE"  # set for that Slicer: where it may keep the test tools
)
RESULT_PREFIX = "@test-result "  # starts the line that answers a request

MODULE_DIRECTORY = Path(__file__).resolve().parents[3]


def build_command(launcher, script):
    """Slicer on a virtual screen, with this copy of the module, running a script."""
    command = ["xvfb-run", "--auto-servernum", "--server-args=-screen 0 1600x1000x24"]
    command += [launcher, "--no-splash", "--disable-settings", "--ignore-slicerrc"]
    return [*command, "--additional-module-path", MODULE_DIRECTORY, "--python-script", script]


def build_environment(temporary_directory):
    """Slicer's environment, with its settings and temporary files in the directory `scratch`."""
    excluded_prefixes = ("PYTHON", "QT_", "PYTEST_", "NUMBA_", "WAYLAND_")  # meant for this Python
    environment = {k: v for k, v in os.environ.items() if not k.startswith(excluded_prefixes)}
    environment["SLICER_BACKGROUND_THREAD_PRIORITY"] = "0"  # or it yields to all other work
    return environment | {"TMPDIR": temporary_directory, "XDG_CONFIG_HOME": temporary_directory}


class SlicerProcess:
    """`cache` keeps what has to be installed, from one run to the next."""

    def __init__(self, launcher, cache):
        self._launcher, self._cache, self._process = launcher, cache, None
        self._scratch = tempfile.TemporaryDirectory(prefix="slicer-", ignore_cleanup_errors=True)

    def run(self, path, name):
        """The reasons why a test failed or was skipped, and what Slicer printed meanwhile."""
        if self._process is None or self._process.poll() is not None:
            self._start()
        print(json.dumps([str(path), name]), file=self._process.stdin, flush=True)
        output = ""
        for line in self._process.stdout:
            before, is_answer, answer = line.partition(RESULT_PREFIX)
            output += before
            if is_answer:
                return json.loads(answer), output
        return {"failed": [f"Slicer stopped with status {self._process.wait()}."]}, output

    def close(self):
        if self._process and self._process.poll() is None:
            self._process.communicate(timeout=120)  # it leaves when its input ends
        self._scratch.cleanup()

    def _start(self):
        private_directory = os.environ.get("PROSTATE_CAD_HOME") or str(self._cache)
        environment = build_environment(self._scratch.name)
        environment |= {
            "PROSTATE_CAD_HOME": private_directory,
            TOOLS_DIRECTORY_VARIABLE: private_directory,
        }
        command = build_command(self._launcher, Path(__file__).with_name("serve.py"))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self._process = subprocess.Popen(
            command, env=environment, encoding="utf-8", errors="replace", **pipes
        )
