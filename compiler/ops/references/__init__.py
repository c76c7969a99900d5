"""What the NumPy references share. It has no logic in common with the TE definitions."""
