"""The user's model: its decisions, its scores, and its structure where that can be read."""
