"""Schedules for NEON and x86-64, which share their loop nests."""
