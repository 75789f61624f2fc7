"""Drift alerts on real scores. docs/drift-quality.md gives the method."""
