"""Surges and incidents on real streams in their true order. docs/benchmarks.md gives the method."""
