"""`audit`, what can be asked of an audit afterwards, and its metrics as plain functions."""
