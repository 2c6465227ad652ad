"""What calls return, their sentences and saved files. No model and no plotting."""
