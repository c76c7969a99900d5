"""Jinja templates for everything around the kernels."""
