"""What an analyst calls."""
