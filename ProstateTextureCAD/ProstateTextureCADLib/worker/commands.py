"""Jobs for the headless script, which is the command line run in this process."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from prostate_cad.export.versions import FINDINGS_FILE_NAME
from prostate_cad.io.output import hash_file
from prostate_cad.study import INPUTS


def run_command(argv: list[str]) -> Any:
    """Run the command line, and return its exit status."""
    from prostate_cad.cli import main

    try:
        main(argv)
    except SystemExit as stop:
        return stop.code or 0
    return 0


def list_finished_cases(argv: list[str]) -> list[dict[str, Any]]:
    """Return the inputs and settings of each result that `detect` or `batch` has written."""
    import typer

    from prostate_cad.cli import app
    from prostate_cad.workflows.worklist import open_worklist

    group: Any = typer.main.get_command(app)
    options = group.commands[argv[0]].make_context(argv[0], argv[1:]).params
    output_directory = Path(options["out"])
    if argv[0] == "detect":
        inputs_by_directory = {output_directory: {name: options.get(name) for name in INPUTS}}
    else:
        studies = open_worklist(output_directory)["studies"]
        inputs_by_directory = {
            output_directory / study["folder"]: study["inputs"]
            for study in studies
            if study["folder"]
        }
    return [
        {
            "name": f"{directory.resolve().name}-{hash_file(directory / FINDINGS_FILE_NAME)[:8]}",
            "inputs": {role: value for role, value in inputs.items() if value is not None},
            "choice": {name: options[name] for name in ("method", "model", "operating_point")},
        }
        for directory, inputs in inputs_by_directory.items()
        if (directory / FINDINGS_FILE_NAME).is_file()
    ]
