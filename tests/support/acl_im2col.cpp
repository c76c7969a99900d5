// Runs ACL's NEON im2col from standard input to standard output. The arguments are the integers
// that `main` reads, in that order.
#include <cstdio>
#include <cstdlib>

#include "arm_compute/core/CPP/ICPPKernel.h"
#include "arm_compute/core/ITensorPack.h"
#include "arm_compute/runtime/Tensor.h"

// The library exports this kernel, but its header is not installed.
namespace arm_compute::cpu::kernels {
struct CpuIm2ColKernel : ICPPKernel {
    void configure(const ITensorInfo *, ITensorInfo *, const Size2D &kernel, const PadStrideInfo &,
                   bool has_bias, const Size2D &dilation, unsigned groups, unsigned extra_channels);
    void run_op(ITensorPack &, const Window &, const ThreadInfo &) override;
    const char *name() const override;
    char members[1024] = {};
};
}  // namespace arm_compute::cpu::kernels

using namespace arm_compute;

int main(int, char **argv) {
    auto next = [&] { return std::atoi(*++argv); };
    auto pair = [&] {
        int height = next();
        return Size2D(next(), height);
    };
    TensorShape shape;
    for (int axis = 3; axis >= 0; axis--) shape.set(axis, next(), false);
    const DataType types[] = {DataType::F32, DataType::QASYMM8_SIGNED, DataType::QASYMM8};
    DataType type = types[next()];
    TensorInfo info(shape, 1, type, QuantizationInfo(1, next()));
    info.set_data_layout(next() ? DataLayout::NHWC : DataLayout::NCHW);
    Size2D kernel = pair(), stride = pair(), dilation = pair();
    int top = next(), bottom = next(), left = next(), right = next();
    PadStrideInfo sliding(stride.x(), stride.y(), left, right, top, bottom, DimensionRoundingType::FLOOR);

    Tensor input, output;
    input.allocator()->init(info);
    auto *im2col = new cpu::kernels::CpuIm2ColKernel;
    im2col->configure(input.info(), output.info(), kernel, sliding, next(), dilation, 1, 0);
    input.allocator()->allocate();
    output.allocator()->allocate();
    if (!std::fread(input.buffer(), input.info()->total_size(), 1, stdin)) return 1;
    ITensorPack tensors = {{ACL_SRC, &input}, {ACL_DST, &output}};
    im2col->run_op(tensors, im2col->window(), {});
    return !std::fwrite(output.buffer(), output.info()->total_size(), 1, stdout);
}
