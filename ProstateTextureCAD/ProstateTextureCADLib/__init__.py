"""The Slicer side of ProstateTextureCAD. Only `worker` imports the engine, `common` aside."""

import sys
from pathlib import Path

# Slicer puts the module's directory last, where a pip-installed `prostate_cad` would shadow it.
if (_directory := str(Path(__file__).resolve().parents[1])) not in sys.path[:1]:
    sys.path.insert(0, _directory)
