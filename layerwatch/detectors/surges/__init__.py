"""The mathematics of surges: the terms of a text, their counts, and tests of whether they have risen."""
