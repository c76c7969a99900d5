"""From a graph to a plan: which kernels run, in what order, and where their tensors lie.

- `storage`: gives each value a view of a block of memory, and lists the steps that need a kernel.
- `kernels`: gives each step its node, with constant strides, and binds the compiled kernel to its
  memory.
- `depth_first`: picks the chains that run in bands of rows. A band is a sub-window of the ordinary
  kernels.
- `arena`, `state`, `constants`, `addresses`: places the blocks, at their largest sizes.
- `sharing`: picks the axes along which threads cut each layer. `templates/common/team.c` shares the
  pieces out.
- `planner`: writes out every launch as a `Plan`, which is plain data for `templates/model`. A size
  there is a number, or a formula that the wrapper evaluates.

A kernel never gets its input as its output, because tiles may write an element twice.

On a Zen 3, with its large L3, bands make MobileNetV2 2% faster and its arena 60% smaller, and cost
YuNet and DeepLab up to 1% on one thread. Their gain on Arm hardware is unmeasured.
"""
