"""`Rules`, their expressions, and the space of changes that they leave."""
