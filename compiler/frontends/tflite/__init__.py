"""Reads a TFLite model into a network."""

from tilewright.frontends.models import needing_extra

with needing_extra("tflite"):
    import tflite  # noqa: F401

from tilewright.frontends.tflite.reader import read_tflite, supported_operators

__all__ = ["read_tflite", "supported_operators"]
