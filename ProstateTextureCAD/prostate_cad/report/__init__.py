"""Result files, the HTML page and DICOM export."""
