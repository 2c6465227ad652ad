"""The branch and bound, compiled with Numba. `arrays.py` describes all that it reads and writes."""
