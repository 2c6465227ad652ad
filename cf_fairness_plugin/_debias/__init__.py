"""`fragility` and `debias` (Stefanache and Visovan, 2022)."""
