"""Other ways to find recourse, for comparison."""
