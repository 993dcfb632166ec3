"""Result files, DICOM objects and markups."""
