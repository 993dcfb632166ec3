"""Features of a region's contour or surface."""
