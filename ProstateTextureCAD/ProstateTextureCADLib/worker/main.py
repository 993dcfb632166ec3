"""The worker process: `PythonSlicer main.py PACKAGES KERNELS EXCHANGE`, three directories."""

import json
import os
import runpy
import shutil
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any


def main(packages_directory: str, kernel_directory: str, exchange_directory: str) -> None:
    """Run the jobs requested on standard input, until it closes."""
    # The launcher sets this, and Slicer's ITK plugin can crash the private SimpleITK.
    os.environ.pop("ITK_AUTOLOAD_PATH", None)
    os.environ.setdefault("NUMBA_CACHE_DIR", kernel_directory)
    # Ahead of Slicer's packages, and of any prostate_cad that pip has installed.
    first = [str(Path(__file__).resolve().parents[2]), packages_directory]
    sys.path[:1] = first
    os.environ["PYTHONPATH"] = os.pathsep.join([*first, *sys.path[2:]])  # for --jobs
    sys.stdout.reconfigure(encoding="utf-8", line_buffering=True)  # type: ignore[union-attr]

    from ProstateTextureCADLib.worker import protocol

    sys.stderr = protocol.StderrForwarder()
    protocol.send_pid()
    threading.Thread(target=_exit_with_parent, args=(exchange_directory,), daemon=True).start()
    while line := sys.stdin.readline():
        protocol.send_message(**_handle_request(json.loads(line), Path(exchange_directory)))
    shutil.rmtree(exchange_directory, ignore_errors=True)


def _exit_with_parent(exchange: str) -> None:
    """Exit once a heartbeat cannot be written. Reading input here would hang imports on Windows."""
    from ProstateTextureCADLib.worker import protocol

    try:
        while True:
            time.sleep(1)
            protocol.send_message()
    except OSError:
        shutil.rmtree(exchange, ignore_errors=True)
        os._exit(1)


def _handle_request(request: dict[str, str], exchange: Path) -> dict[str, Any]:
    try:
        # A script may change directory between patients, and pass the same relative paths.
        os.chdir(request["directory"])
        if request["job"] == "pip":
            return {"done": json.dumps(_run_pip(**json.loads(request["arguments"])))}
        from ProstateTextureCADLib.worker import jobs

        return jobs.run_job(request["job"], request["arguments"], exchange)
    except Exception as error:
        traceback.print_exc()
        return {"error": f"{type(error).__name__}: {error}", "is_input": False}


def _run_pip(options: list[str]) -> Any:
    """`python -m pip`, but in this process, which Slicer knows how to stop."""
    sys.argv = ["pip", *options]
    try:
        runpy.run_module("pip", run_name="__main__", alter_sys=True)
    except SystemExit as end:
        return end.code or 0
    return 0


if __name__ == "__main__":
    main(*sys.argv[1:])
