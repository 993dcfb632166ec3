"""The colours of overlays and contours, which the report, the exports and Slicer share."""

from __future__ import annotations

# Probabilities from 0 to 1: red, green, blue, opacity.
PROBABILITY = (
    (0.0, (110, 30, 160, 0)),
    (0.1, (110, 30, 160, 120)),
    (0.4, (220, 50, 70, 170)),
    (0.7, (250, 150, 20, 190)),
    (1.0, (255, 250, 130, 205)),
)
FINDING = "#ff4f4f"  # the model's
LESION = "#ffd21f"  # the reader's
GLAND = "#4fd2ff"
PZ = "#5fe08a"
REGION = "#ffffff"  # what was assessed

COLOURS = {
    "probability": PROBABILITY,
    "finding": FINDING,
    "lesion": LESION,
    "gland": GLAND,
    "pz": PZ,
    "region": REGION,
}
