"""A case as MRML nodes: images, segments, results and views. No widgets."""
