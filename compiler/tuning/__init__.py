"""Searches for configs, and keeps the records."""
