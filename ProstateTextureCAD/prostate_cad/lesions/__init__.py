"""From a map to measured lesions."""
