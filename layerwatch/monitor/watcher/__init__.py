"""Turns all scorers' verdicts into windows and incidents."""
