"""Segmentation of the gland and its zones, and the PI-RADS sectors."""
