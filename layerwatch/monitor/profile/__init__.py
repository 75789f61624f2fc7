"""Judges encoded texts against what is normal, and stores that knowledge in a folder."""
