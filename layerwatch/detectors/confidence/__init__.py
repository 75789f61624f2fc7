"""Detectors that read the classifier's output instead of its layers."""
