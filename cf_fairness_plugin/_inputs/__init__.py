"""Rules and options, and the way from the user's frames to arrays and back."""
