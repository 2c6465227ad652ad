"""Copies of the user's model. `debias` and `find_fairer_model` share them, and so `refit=`."""
