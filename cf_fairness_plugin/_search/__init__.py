"""Find points that the model accepts."""
