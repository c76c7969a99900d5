"""What schedules are made of: loops, vectors and the reads and writes of a tile.

- `IRBuilder`: collects the statements of one function.
- `loops.tiles`: cuts an axis into interior, border and tail tiles, within a run-time window.
- `Site`, `Patch`: map a vector's lanes to elements of memory.
- `Reader`, `Writer`: move any set of elements in the fewest contiguous runs, and shuffle the rest.
- `epilogue.finish`: evaluates the TE's epilogue on vectors.
- `rows.RowReducer`: makes the passes over a tile of rows.
- `Backend`: spells vector operations for NEON, x86 or OpenCL.
- `cpu.mac.Mac`: describes a multiply-accumulate instruction (`fmla`, `sdot`, `smmla`, `pmaddwd`) by
  its lanes.
"""
