"""The quick check for machines without Slicer. `Testing/application` has the panel's tests."""

from ProstateTextureCADLib.scene import layouts
from support.application.rendering import get_layers


def test_example_finding_can_be_accepted(user):
    user.click("exampleButton")
    findings = user.apply()
    assert findings["synthetic"] and len(user.get_rows()) == len(findings["lesions"]) > 0
    assert (
        layouts.get_composite_node("Red").GetForegroundVolumeID()
        == user.results.probability.GetID()
    )
    assert get_layers("Green")[0] is user.case.get_reference("adc")
    user.click("acceptButton")
    assert user.get_rows()[0][-1] == "Accepted"
