"""Points that bring the groups' burdens together."""
