"""Slicer's entry point. It is kept ASCII, as Slicer's module loader needs."""

from typing import Any

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModule

from ProstateTextureCADLib.logic import Logic
from ProstateTextureCADLib.panel.widget import Widget
from ProstateTextureCADLib.scene.guard import get_guard
from ProstateTextureCADLib.self_test import SelfTest


class ProstateTextureCAD(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = "Prostate Texture CAD"
        parent.categories = ["Quantification"]
        parent.dependencies = ["Colors", "Markups", "SegmentEditor", "Segmentations", "Sequences"]
        parent.contributors = ["The ProstateTextureCAD contributors"]
        parent.helpText = (
            "Maps the probability of significant prostate cancer on MRI. Press <b>Analyse a DICOM "
            "folder</b>, or choose a T2 and its diffusion images and press <b>Apply</b>. "
            "For research use only. Not for diagnosis."
        )
        parent.acknowledgementText = (
            "The bundled models were trained on PROSTATEx images (Litjens et al., CC BY 3.0) and "
            "PI-CAI images and labels (Saha et al., CC BY-NC 4.0), and are for non-commercial use."
        )
        # A saved scene can be opened without this module's panel ever being shown.
        slicer.app.connect("startupCompleted()", lambda: get_guard())


class ProstateTextureCADWidget(Widget):
    pass


class ProstateTextureCADLogic(Logic):
    pass


class ProstateTextureCADTest(SelfTest):
    pass
