"""Kubernetes' quantities, such as `500m` and `2Gi`."""

from fractions import Fraction

Quantity = Fraction

_SUFFIXES = {
    **{f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", 1)},
    **{letter: Fraction(1000) ** power for power, letter in enumerate("num kMGTPE", -3) if letter != " "},
}


def parse_quantity(value: object) -> Quantity:
    """Parse a quantity that the API server has already accepted."""
    text = str(value)
    suffix = next((suffix for suffix in _SUFFIXES if text.endswith(suffix)), "")
    return Fraction(text.removesuffix(suffix)) * _SUFFIXES.get(suffix, 1)
