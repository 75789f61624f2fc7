"""Speed, latency and memory of every CPU path. docs/benchmarks.md gives the method."""
