"""The uncertainty of a rate."""

import math

_Z = 1.959963984540054


def wilson_interval(count: int, total: int) -> tuple[float, float]:
    """The 95% score interval of count / total (Wilson, 1927), which holds up for small counts."""
    centre = (count + _Z**2 / 2) / (total + _Z**2)
    half = _Z * math.sqrt(count * (total - count) / total + _Z**2 / 4) / (total + _Z**2)
    return (centre - half if count else 0.0), (centre + half if count < total else 1.0)
