"""Rewrites of a network, each of which leaves its outputs as they were."""
