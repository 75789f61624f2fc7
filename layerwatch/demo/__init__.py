"""The traffic and the terminal view of `layerwatch demo`."""
