"""Scoring inside a team's own serving process, from the forward pass that it runs anyway."""
