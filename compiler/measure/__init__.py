"""Checks and times libraries on a device."""
