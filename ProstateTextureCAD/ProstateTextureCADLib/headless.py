"""The command line inside Slicer, with no window and no dialog:

    Slicer --no-splash --no-main-window --python-script headless.py -- batch cases.csv --out DIR

Slicer's launcher takes --help for itself, so help is a command here: `help`, or `help batch`.
Slicer reads this file in the system's encoding, so it is kept ASCII.
"""

import argparse
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

Output = Callable[[str, str], None]


def main(argv: list[str]) -> int:
    """Run a command and return its exit status. It never raises: Slicer would not exit."""
    try:
        options, command = _create_parser().parse_known_args(
            argv[1:] if argv[:1] == ["--"] else argv
        )
        # The module's directory is not on the path unless Slicer has loaded the module.
        sys.path.append(str(Path(__file__).resolve().parents[1]))
        return _run_with_log(options, command)
    except SystemExit as end:
        return 2 if end.code else 0
    except BaseException:
        traceback.print_exc()
        return 1


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        usage="Slicer --no-splash --no-main-window --python-script headless.py -- COMMAND ...",
        description="Runs a prostate-cad command. `help COMMAND` lists the command's own options.",
        add_help=False,
        allow_abbrev=False,
    )
    parser.add_argument("--scenes", type=Path, help="save a scene for each case in this directory")
    parser.add_argument("--log", type=Path, help="where the output is also written")
    parser.add_argument("--install", action="store_true", help="set up first, if need be")
    parser.add_argument("--proxy", default="", help="the proxy that --install uses")
    parser.add_argument("--wheels", default="", help="a directory of wheels to install from")
    return parser


def _run_with_log(options: Any, command: list[str]) -> int:
    from ProstateTextureCADLib.errors import CadError, InputError
    from ProstateTextureCADLib.logic import Logic

    logic = Logic()
    path = options.log or logic.installation.directory / "headless.log"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", buffering=1) as log:

        def write_output(stream: str, text: str) -> None:
            log.write(text)  # on Windows, Slicer has no console
            getattr(sys, stream).write(text)

        try:
            return _run_command(logic, options, command, write_output)
        except CadError as error:
            write_output("stderr", f"{error}\n")
            return 2 if isinstance(error, InputError) else 1
        except Exception:
            write_output("stderr", traceback.format_exc())
            return 1
        finally:
            logic.close()


def _run_command(logic: Any, options: Any, command: list[str], write_output: Output) -> int:
    from ProstateTextureCADLib.client.tasks import Job
    from ProstateTextureCADLib.errors import CadError, InputError

    if command[:1] == ["help"] or not (command or options.install or options.scenes):
        write_output("stdout", _create_parser().format_help())
        if not logic.installation.has_packages:
            write_output(
                "stdout", "\nThe commands are listed here once it is set up with --install.\n"
            )
            return 0
        command = [*command[1:], "--help"]
    elif options.scenes and command[:1] not in (["detect"], ["batch"]):
        raise InputError("--scenes goes with detect or batch.")
    if options.install:
        if not logic.installation.is_ready:
            logic.install(options.proxy, options.wheels).wait()
        write_output("stdout", f"Set up in {logic.installation.directory}.\n")
        if not command:
            return 0
    elif not logic.installation.has_packages:
        raise CadError("ProstateTextureCAD is not set up yet: run this once with --install.")
    status = logic.run_job("Running", Job("run_command", {"argv": command}, write_output)).wait()
    is_written = status == 0 or (status == 1 and command[:1] == ["batch"])
    if options.scenes and is_written and "--help" not in command:
        for case in logic.run_job("Listing", Job("list_finished_cases", {"argv": command})).wait():
            try:
                _save_scene(logic, case, options.scenes.absolute())
            except (CadError, OSError) as error:
                write_output("stderr", f"{case['name']}: no scene was saved. {error}\n")
                status = 1
    return status


def _save_scene(logic: Any, case: dict[str, Any], directory: Path) -> None:
    """The name holds the result's hash, so a scene that someone has reviewed is never replaced."""
    import slicer

    target = directory / f"{case['name']}.mrb"
    if target.exists():
        return
    slicer.mrmlScene.Clear(0)
    logic.load(**case["inputs"]).wait()
    logic.choose(**case["choice"])
    logic.apply().wait()
    # Slicer names the scene inside a bundle after its file.
    partial = directory / f".partial-{os.getpid()}" / target.name
    partial.parent.mkdir(parents=True, exist_ok=True)
    try:
        if not slicer.mrmlScene.WriteToMRB(str(partial)):
            raise OSError(f"{target} could not be written.")
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
        partial.parent.rmdir()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
