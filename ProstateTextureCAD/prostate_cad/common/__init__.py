"""Definitions shared by the engine and by Slicer's process. Standard library only."""
