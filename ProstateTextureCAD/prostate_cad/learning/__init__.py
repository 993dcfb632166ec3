"""Selection, classifiers, calibration and the model file."""
