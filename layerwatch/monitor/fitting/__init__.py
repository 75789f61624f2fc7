"""Builds a profile from a reference and calibration texts."""
