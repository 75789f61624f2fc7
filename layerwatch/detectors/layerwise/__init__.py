"""The method of Darrin et al. (2024): a score for each layer and class, and ways to aggregate them."""
