"""Products with compressed weights, which lie in panels."""
