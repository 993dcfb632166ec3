"""The test that Slicer's Self Tests module runs, on the synthetic phantom."""

from __future__ import annotations

from slicer.ScriptedLoadableModule import ScriptedLoadableModuleTest

from .logic import Logic
from .scene import views
from .scene.images import get_voxels
from .scene.outlines import Outlines
from .scene.results import Results
from .scene.review import Review


class SelfTest(ScriptedLoadableModuleTest):
    def runTest(self) -> None:
        self.test_phantom()

    def test_phantom(self) -> None:
        """It adds the phantom as one more case, and leaves the rest of the scene as it is."""
        logic = Logic()
        self.addCleanup(logic.close)
        try:
            if not logic.installation.has_packages:
                self.skipTest("Press Set up in the module's panel first.")
            self._check_phantom(logic)
        finally:
            self.doCleanups()  # Slicer calls runTest itself, outside unittest

    def _check_phantom(self, logic: Logic) -> None:
        self.delayDisplay("Analysing a synthetic phantom")
        case = logic.load_phantom().wait()
        logic.choose()
        findings = logic.apply().wait()
        self.assertTrue(findings["synthetic"])
        left, posterior, _ = findings["lesions"][0]["centroid_lps_mm"]
        self.assertTrue(left > 0 and posterior > 0, "the tumour is in the left peripheral zone")

        review, results = Review(case), Results(case)
        first = review.items()[0]
        index = tuple(views.find_central_voxel(first.mask))
        self.assertGreater(get_voxels(results.probability.GetImageData())[index], results.threshold)
        self.assertEqual(get_voxels(results.binary.GetImageData())[index], 1)
        if composite := views.get_composite_node(views.OVERLAY_VIEW):
            self.assertEqual(composite.GetForegroundVolumeID(), results.probability.GetID())

        self.delayDisplay("Reviewing its finding")
        segment_id = review.accept(first)
        self.assertEqual(Outlines(case).read_mask(segment_id).checksum, first.mask.checksum)
        self.assertEqual(logic.changes(), [])
        case["psa"] = 20
        self.assertEqual(logic.changes(), ["PSA"])
        self.delayDisplay("Test passed")
