"""Finding backdoors from the weights and a little clean data. Nothing here reads a model's metadata."""
