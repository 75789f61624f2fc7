"""Checks a set-up before it runs, for `layerwatch doctor`."""
