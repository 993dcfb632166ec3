"""Jobs on many studies: batch and worklist, follow-up, radiomics and the DICOM service."""
