"""Turns each input record into a verdict or a dead letter."""
