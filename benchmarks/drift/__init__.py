"""Drift alerts on real scores. docs/benchmarks.md gives the method."""
