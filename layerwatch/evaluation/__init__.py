"""How well a profile separates OOD text from normal text, and how the other methods would."""
