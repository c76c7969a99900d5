"""Prepares a model's library for measuring.

`inputs` makes or reads what it runs on, and `runtimes` asks the model's own runtime for the tensors
that should result. `bounds` says how near they must be, and `built` makes a batch of it all.
"""
