"""Runs a model on texts, and returns the pooled states of every layer."""
