"""The benchmarks of docs/benchmarks.md. torch's threads wait for work as they do in the commands."""

from layerwatch.cli.environment import shorten_spinning

shorten_spinning()
