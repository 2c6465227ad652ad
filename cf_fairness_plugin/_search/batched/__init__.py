"""The search that treats the model as a black box, and asks it in large batches."""
