"""`compare_models`: the search for a less discriminatory model."""
