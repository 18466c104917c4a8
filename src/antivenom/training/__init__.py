"""Training the built-in families: splits, batches, one loop, and held-out scores."""
