"""Finds topics that many people suddenly write about, against the stream's own recent past."""
