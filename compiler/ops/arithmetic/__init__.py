"""The formulas that definitions use, which give the same result on every target."""
