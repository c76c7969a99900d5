"""What a library must compute, as workloads for the harness.

`kernels` makes a kernel's from its operator's reference, and `models` a model's from the rest.
`inputs` makes or reads what a model runs on, and `runtimes` asks its own runtime for the tensors
that should result. `bounds` says how near they must be. `rounding` finds what else the model's own
arithmetic allows, from each operator's `intervals` and `decisions`. `expectations` puts those
together for each layer.

The device runs a model's library in three stages:

1. Each layer alone, on the runtime's tensors, which finds the layer that is at fault. One whose
   result is no tensor of the model is judged with the layers that read it.
2. Layer after layer on the library's own tensors, with excused elements set to the runtime's. That
   finds a decision that an earlier layer's error flips, and errors that add up.
3. Whole runs, which must give the same bits with either poison and on any number of threads.

The model is also evaluated in float64, with an interval for each element: the values that its own
operations can give, in any order of summation. A sum of n terms may be off by about n·2⁻²⁴ of the
sum of their sizes. Beyond one layer, the error that a sum hands on is capped at 1e-4 of its largest
element, or 100 times the runtime's own error if that is more. ONNX Runtime may hand float32 from
one float16 operator to the next, so the interval includes that too.

An element is excused only if the library's value and the runtime's both lie within the interval,
so float64 never overrules the runtime on what a model means. And one of these must hold:

- A tie: the interval of a deciding value includes the threshold. Decisions are comparisons,
  arg-max, quantization, casts to integers, Floor, Ceil, Round, Sign, and 0 in a root, a logarithm
  or a divisor.
- The runtime is itself far from float64, as where a variance cancels, and the library is at most
  twice as far.
"""
