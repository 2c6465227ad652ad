"""`compare`: other methods of recourse, under one judge."""
