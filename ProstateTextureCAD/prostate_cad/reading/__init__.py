"""The reader's assessment of a study by PI-RADS, and of its change between visits."""
