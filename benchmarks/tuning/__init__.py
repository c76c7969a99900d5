"""Replays searches on measured configs, and collects those measurements."""
