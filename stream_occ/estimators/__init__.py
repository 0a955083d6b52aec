"""The River estimators, and the detector and batch scoring that they share with the engine."""
