"""The sampling geometry that training and inference share."""

# The locator reads the whole field of view at this pixel size.
LOCATOR_PIXEL_MM = 3.0

# The segmenter reads a square window of WINDOW_SIZE pixels, centred on the gland. The pixel size
# is WINDOW_PIXEL_MM for a gland whose largest axial section is REFERENCE_AREA_MM2, and is
# proportional to the square root of that area, so that every gland fills the window equally.
WINDOW_SIZE = 64
WINDOW_SLICE_COUNT = 16
WINDOW_PIXEL_MM = 1.2
REFERENCE_AREA_MM2 = 1600.0

# The voxel coordinate that the networks receive when no extreme points are provided.
MISSING_POINT_INDEX = -1000.0

# The pixel size at which training stores each T2 and its masks.
SOURCE_PIXEL_MM = 0.75
