"""The outside world: one module or package for each system that layerwatch talks to."""
