"""Validate, register, correct and normalise the images that features are computed from."""
