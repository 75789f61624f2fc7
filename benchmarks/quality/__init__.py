"""Detection quality of every method, on fine-tuned classifiers."""
