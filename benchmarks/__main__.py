"""Print a Markdown table for each benchmark module named, or for all of them."""

from __future__ import annotations

import compileall
import sys
from importlib import import_module
from pathlib import Path


def list_benchmarks() -> list[str]:
    files = sorted(Path(__file__).parent.glob("[a-z]*.py"))
    return [path.stem for path in files if "\ndef measure(" in path.read_text("utf-8")]


def main() -> None:
    # As an install does. Where Python may not write bytecode, each process would compile afresh.
    compileall.compile_dir(Path(__file__).parents[1] / "ProstateTextureCAD", quiet=1)
    for name in sys.argv[1:] or list_benchmarks():
        print(f"\n### {name}\n\n| Job | Time | Beside | Its time | Ratio | |\n{'|---' * 6}|")
        for row in import_module(f"benchmarks.{name}").measure():
            cells = [row.name, _format_duration(row.seconds), row.peer, "", "", row.note]
            if row.peer_seconds:
                ratio = row.peer_seconds / row.seconds
                cells[3:5] = _format_duration(row.peer_seconds), f"{ratio:.3g}×"
            print(f"| {' | '.join(cells)} |", flush=True)


def _format_duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


if __name__ == "__main__":
    main()
