"""The DICOM service: receives studies, analyses them and sends the results to a PACS."""
