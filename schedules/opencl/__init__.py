"""Schedules for OpenCL."""
