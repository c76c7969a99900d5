"""Readers that turn a user's source into a graph."""
