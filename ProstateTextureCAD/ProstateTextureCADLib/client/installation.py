"""The private directory with the engine's packages. Slicer's own are never changed."""

from __future__ import annotations

import hashlib
import os
import shutil
import sysconfig
import tempfile
import time
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ..errors import CadError
from .tasks import Job, Steps, TaskRunner

MODULE_DIRECTORY = Path(__file__).resolve().parents[2]
REQUIREMENTS = MODULE_DIRECTORY / "Resources" / "requirements.txt"

_STALE_STAGING_SECONDS = 24 * 3600


def _get_default_directory() -> Path:
    return Path(os.environ.get("PROSTATE_CAD_HOME") or Path.home() / ".ProstateTextureCAD")


@dataclass(frozen=True)
class Installation:
    """The packages and compiled kernels in `directory`."""

    directory: Path = field(default_factory=_get_default_directory)

    @cached_property
    def packages_directory(self) -> Path:
        """Named by a hash of the Python version and the requirements, so that several coexist."""
        python = f"{sysconfig.get_python_version()} {sysconfig.get_platform()}"
        return self.directory / f"packages-{_compute_digest(python + REQUIREMENTS.read_text())}"

    @property
    def kernel_directory(self) -> Path:
        """The directory of numba's cache."""
        return self.directory / "kernels"

    @cached_property
    def compilation_marker(self) -> Path:
        """A file that exists once this copy of the engine has been compiled."""
        sources = sorted((MODULE_DIRECTORY / "prostate_cad").rglob("*.py"))
        listing = [(str(path), path.stat().st_mtime_ns) for path in sources]
        return (
            self.kernel_directory
            / f"compiled-{_compute_digest(f'{self.packages_directory.name} {listing}')}"
        )

    @property
    def has_packages(self) -> bool:
        """Whether the packages are installed."""
        return self.packages_directory.is_dir()

    @property
    def is_ready(self) -> bool:
        """Whether the packages are installed and the kernels compiled."""
        return self.has_packages and self.compilation_marker.exists()

    def install(self, runner: TaskRunner, proxy: str = "", wheels: str = "") -> Steps:
        """Install missing packages, through `proxy` or from `wheels`; compile the kernels."""
        try:
            self.kernel_directory.mkdir(parents=True, exist_ok=True)
            if not self.has_packages:
                yield from self._install_packages(runner, proxy, wheels)
            runner.report_progress("Preparing the methods for this computer")
            yield Job("warm_up")
            self.compilation_marker.touch()
        except OSError as error:
            raise CadError(
                f"{self.directory} cannot be written to ({error.strerror}). Free some space "
                "there, or set the environment variable PROSTATE_CAD_HOME to another directory."
            ) from error

    def _install_packages(self, runner: TaskRunner, proxy: str, wheels: str) -> Steps:
        for stale_directory in self.directory.glob("partial-*"):  # left by a Slicer that was killed
            if time.time() - stale_directory.stat().st_mtime > _STALE_STAGING_SECONDS:
                shutil.rmtree(stale_directory, ignore_errors=True)
        staging = Path(tempfile.mkdtemp(prefix="partial-", dir=self.directory))
        options = ["install", "--target", str(staging), "--requirement", str(REQUIREMENTS)]
        options += ["--only-binary", ":all:", "--no-user", "--no-input", "--progress-bar", "off"]
        options += ["--disable-pip-version-check", "--no-warn-conflicts", "--no-compile"]
        options += ["--proxy", proxy] if proxy else []
        options += ["--no-index", "--find-links", wheels] if wheels else []
        error_lines: list[str] = []

        def handle_output(stream: str, text: str) -> None:
            if text.startswith("Collecting "):
                runner.report_progress(f"Fetching {text.split()[1]}")
            elif text.startswith("Installing collected"):
                runner.report_progress("Unpacking the packages")
            elif stream == "stderr" and text.strip():
                error_lines.append(text.strip())

        try:
            status = yield Job("pip", {"options": options}, handle_output)
            runner.stop_worker()  # the next one starts with the new packages
            if status:
                raise CadError(
                    "The packages could not be installed. Check the internet connection, or give "
                    "a proxy or a folder of wheels.\n" + "\n".join(error_lines[-2:])
                )
            if not self.has_packages:  # another Slicer may have installed them meanwhile
                staging.rename(self.packages_directory)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]
