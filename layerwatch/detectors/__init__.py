"""Mathematics only: tensors in, tensors out. Everywhere, a higher score means stranger."""
