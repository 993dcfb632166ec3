"""The widgets: one file for each section of the .ui file."""
