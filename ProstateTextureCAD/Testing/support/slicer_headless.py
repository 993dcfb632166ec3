"""`python slicer_headless.py SCRIPT -- ARGS` runs a script as `Slicer --python-script` does."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    from support import slicer_app  # noqa: F401

    script = sys.argv[1]
    sys.argv = [script, *sys.argv[3:]]
    sys.path.insert(0, str(Path(script).parent))
    try:
        exec(Path(script).read_text("ascii"), {"__name__": "__main__", "__file__": script})
    finally:
        # Of the engine, Slicer's own process may import `common` alone.
        engine_modules = [name for name in sys.modules if name.startswith("prostate_cad.")]
        assert all(name.split(".")[1] == "common" for name in engine_modules), engine_modules
        assert not {"SimpleITK", "numba"} & sys.modules.keys()
    raise AssertionError("Slicer would still be running")
