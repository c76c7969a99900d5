"""Reads a TFLite model into a graph."""

from tilewright.frontends.tflite.reader import read_signatures, read_tflite, supported_operators

__all__ = ["read_signatures", "read_tflite", "supported_operators"]
