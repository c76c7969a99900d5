"""Loads built libraries into Python."""
