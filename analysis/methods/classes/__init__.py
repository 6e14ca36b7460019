"""Which classes depend on spatial relations (section 3.2 of the paper)."""
