"""Checks and times kernels on a device, through one generated C program.

`candidates` measures configs, `built` measures a finished library, and `emulate` runs one on given
arrays. Each writes a `job`: a folder that holds the `program` and its `plan`.
"""
