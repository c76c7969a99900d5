"""Turns a scheduled kernel into machine code or OpenCL C, with the facts that its wrapper needs.

A CPU function takes plain pointers and `int64_t`, and refers to no TVM symbol. LLVM's unrolling and
vectorising are off, as are its clustering of loads on aarch64 and its regrouping of sums on x86,
because a schedule has already made those choices. LLVM's IR is edited as text only where TVM has no
other way: to drop its float16 helpers and debug flags, to keep a reload volatile, to pin an
instruction's place on an in-order core, and to set `tune-cpu`.

Constant weights are packed by compiling the kernel's own packing code for this machine. That code
must therefore use no intrinsic.

TVM promises LLVM that no `int32` operation overflows, so a back end's `add` is written to wrap
around. `ir/rounding.py` has the marks that say how much a float's rounding matters.
`codegen/opencl_floats.py` mends what an OpenCL device does not promise.
"""
