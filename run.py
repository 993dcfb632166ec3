"""Set up a private environment on first use, then run the tests or a `prostate-cad` command.

python3 run.py demo         any `prostate-cad` command
python3 run.py test         further arguments go to pytest
"""

import hashlib
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
SUPPORTED_VERSIONS = ("3.14", "3.13", "3.12")  # ONNX Runtime has no build for 3.15


def is_supported_interpreter(command: list[str]) -> bool:
    """Return whether `command` starts a Python of one of `SUPPORTED_VERSIONS`."""
    script = "import sys; print(*sys.version_info[:2], sep='.')"
    with suppress(OSError):
        process = subprocess.run([*command, "-c", script], capture_output=True, text=True)
        return process.stdout.strip() in SUPPORTED_VERSIONS
    return False


def find_interpreter() -> list[str]:
    """Return the command of a supported Python, preferring this one. Exit if there is none."""
    others = [["py", f"-{v}"] if os.name == "nt" else [f"python{v}"] for v in SUPPORTED_VERSIONS]
    for command in ([sys.executable], *others):
        if is_supported_interpreter(command):
            return command
    sys.exit(
        f"This is Python {sys.version.split()[0]}, and ProstateTextureCAD needs 3.12 to 3.14, for "
        "which all its libraries have builds. Install Python 3.14 beside it, for example from "
        "python.org or with `uv python install 3.14`, and run this command again."
    )


def install_project(extra: str) -> None:
    """Install the checkout with `extra`, unless the same requirements are installed already."""
    files = (ROOT / "pyproject.toml", ROOT / "constraints.txt")
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    marker = ENVIRONMENT / f"installed-{extra}-{digest[:12]}"
    if marker.exists():
        return
    if not is_supported_interpreter([str(PYTHON)]):
        subprocess.run([*find_interpreter(), "-m", "venv", "--clear", ENVIRONMENT], check=True)
    print(f"Installing into {ENVIRONMENT}; this takes a few minutes, once.", flush=True)
    project = f".[{extra}]" if extra else "."
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--constraint", "constraints.txt"]
    subprocess.run([*pip, "--editable", project], cwd=ROOT, check=True)
    marker.touch()


def main(arguments: list[str]) -> int:
    if arguments[:1] == ["test"]:
        install_project("test")
        pytest = [PYTHON, "-m", "pytest", "--numprocesses=auto", "--maxprocesses=4"]
        environment = os.environ | {"OMP_NUM_THREADS": "1"}  # the processes fill the cores already
        return subprocess.call(
            [*pytest, "--dist=loadfile", *arguments[1:]], cwd=ROOT, env=environment
        )
    install_project("")
    return subprocess.call([PYTHON, "-m", "prostate_cad", *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
