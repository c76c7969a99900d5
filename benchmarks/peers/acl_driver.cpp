// Runs one function of the Arm Compute Library on one thread, and marks a warm run for the model.
//
// Usage: acl_driver FOLDER. FOLDER/job has a line for each setting: its name, then its values.
// A tensor NAME has the settings NAME.shape (row-major) and NAME.type, and is in FOLDER/NAME.bin.
// If ACL declines the job, its reason goes to FOLDER/declined instead of a result to output.bin.
#include <unistd.h>

#include <fstream>
#include <iterator>
#include <map>
#include <memory>
#include <sstream>

#include "arm_compute/function_info/MatMulInfo.h"
#include "arm_compute/runtime/NEON/NEFunctions.h"
#include "arm_compute/runtime/NEON/NEScheduler.h"
#include "arm_compute/runtime/Tensor.h"

using namespace arm_compute;
using std::string;
using Function = std::unique_ptr<IFunction>;

// ACL picks kernels for the core that it runs on, and the emulated machine has only core 0.
extern "C" int sched_getcpu() { return 0; }

static string folder;
static std::map<string, string> job;
static std::map<string, Tensor> tensors;

template <class T>
static std::vector<T> values(const string &key) {
  std::istringstream text(job.count(key) ? job[key] : "");
  return {std::istream_iterator<T>(text), {}};
}
static int number(const string &key, int index = 0) { return values<int>(key).at(index); }
static float real(const string &key, int index = 0) { return values<float>(key).at(index); }
static string word(const string &key) { return values<string>(key).at(0); }
static bool flag(const string &key) { return word(key) == "True"; }

static DataLayout layout() {
  return word("layout") == "NHWC" ? DataLayout::NHWC : DataLayout::NCHW;
}

// Null if the job has no such tensor.
static Tensor *tensor(const string &name) {
  if (!job.count(name + ".shape")) return nullptr;
  if (tensors.count(name)) return &tensors[name];
  static const std::map<string, DataType> types = {{"float32", DataType::F32},
                                                   {"float16", DataType::F16},
                                                   {"int32", DataType::S32},
                                                   {"uint8", DataType::QASYMM8},
                                                   {"int8", DataType::QASYMM8_SIGNED}};
  auto extents = values<size_t>(name + ".shape");
  TensorShape shape;
  for (size_t i = 0; i < extents.size(); i++) shape.set(i, extents[extents.size() - 1 - i], false);
  TensorInfo info(shape, 1, types.at(word(name + ".type")));
  auto scales = values<float>(name + ".scale");
  if (scales.size() > 1)
    info.set_data_type(DataType::QSYMM8_PER_CHANNEL).set_quantization_info(scales);
  else if (scales.size() == 1)
    info.set_quantization_info(QuantizationInfo(scales[0], number(name + ".zero_point")));
  info.set_data_layout(layout());
  info.set_are_values_constant(name == "bias" || name == word("constant"));
  tensors[name].allocator()->init(info);
  return &tensors[name];
}

// Calls `action(address, bytes)` for each row, as a function may have padded the tensor.
template <class Action>
static void each_row(Tensor &t, Action action) {
  Window window;
  window.use_tensor_dimensions(t.info()->tensor_shape(), Window::DimY);
  size_t bytes = t.info()->dimension(0) * t.info()->element_size();
  if (!t.info()->has_padding()) return action((char *)t.buffer(), t.info()->total_size());
  execute_window_loop(window,
                      [&](const Coordinates &at) { action((char *)t.ptr_to_element(at), bytes); });
}

struct Declined {
  string reason;
};

// Debian builds ACL without assertions, so only validate() says what it cannot do.
template <class T>
static T described(T argument) {
  return argument;
}
static ITensorInfo *described(Tensor *t) { return t ? t->info() : nullptr; }
static std::vector<ITensorInfo *> described(std::vector<ITensor *> list) {
  std::vector<ITensorInfo *> infos;
  for (ITensor *t : list) infos.push_back(t->info());
  return infos;
}
template <class F, class... Arguments>
static Function make(Arguments... arguments) {
  if (Status status = F::validate(described(arguments)...); !status)
    throw Declined{status.error_description()};
  auto function = std::make_unique<F>();
  function->configure(arguments...);
  return function;
}

static ActivationLayerInfo activation() {
  using A = ActivationFunction;
  static const std::map<string, A> kinds = {{"RELU", A::RELU},
                                            {"BOUNDED_RELU", A::BOUNDED_RELU},
                                            {"LU_BOUNDED_RELU", A::LU_BOUNDED_RELU},
                                            {"LOGISTIC", A::LOGISTIC},
                                            {"LEAKY_RELU", A::LEAKY_RELU},
                                            {"TANH", A::TANH},
                                            {"SWISH", A::SWISH},
                                            {"HARD_SWISH", A::HARD_SWISH},
                                            {"GELU", A::GELU}};
  if (!job.count("activation")) return {};
  return {kinds.at(word("activation")), real("activation.ab", 0), real("activation.ab", 1)};
}

// Pairs are height then width, and margins are top, bottom, left, right.
static Size2D pair(const string &key) { return Size2D(number(key, 1), number(key, 0)); }
static PadStrideInfo sliding() {
  auto margins = values<unsigned>("margins");
  bool ceiling = job.count("rounding") && word("rounding") == "ceil";
  return {pair("stride").x(),
          pair("stride").y(),
          margins[2],
          margins[3],
          margins[0],
          margins[1],
          ceiling ? DimensionRoundingType::CEIL : DimensionRoundingType::FLOOR};
}

static Function configure(const string &name) {
  Tensor *input = tensor("input"), *weights = tensor("weights"), *a = tensor("a"), *b = tensor("b");
  Tensor *bias = tensor("bias"), *output = tensor("output");
  if (name == "NEGEMM") {
    GEMMInfo info(false, false, b->info()->are_values_constant());
    info.set_activation_info(activation());
    return make<NEGEMM>(a, b, bias, output, real("alpha"), real("beta"), info);
  }
  if (name == "NEFullyConnectedLayer") {
    FullyConnectedLayerInfo info;
    info.activation_info = activation();
    info.transpose_weights = flag("transpose_b");
    return make<NEFullyConnectedLayer>(a, b, bias, output, info);
  }
  if (name == "NEMatMul") {
    auto info = MatMulInfo().adj_lhs(flag("transpose_a")).adj_rhs(flag("transpose_b"));
    return make<NEMatMul>(a, b, output, info, CpuMatMulSettings(), activation());
  }
  if (name == "NEConvolutionLayer")
    return make<NEConvolutionLayer>(input, weights, bias, output, sliding(), WeightsInfo(),
                                    pair("dilation"), activation());
  if (name == "NEGEMMConv2d")
    return make<NEGEMMConv2d>(input, weights, bias, output,
                              Conv2dInfo(sliding(), pair("dilation"), activation(), false, 1));
  if (name == "NEWinogradConvolutionLayer")
    return make<NEWinogradConvolutionLayer>(input, weights, bias, output, sliding(), activation());
  if (name == "NEDepthwiseConvolutionLayer")
    return make<NEDepthwiseConvolutionLayer>(input, weights, bias, output, sliding(),
                                             number("multiplier"), activation(), pair("dilation"));
  if (name == "NEPoolingLayer") {
    static const std::map<string, PoolingType> kinds = {
        {"max", PoolingType::MAX}, {"average", PoolingType::AVG}, {"l2", PoolingType::L2}};
    return make<NEPoolingLayer>(input, output,
                                PoolingLayerInfo(kinds.at(word("kind")), pair("kernel"), layout(),
                                                 sliding(), !flag("count_padding")));
  }
  auto margins = values<unsigned>("margins");
  if (name == "NESpaceToBatchLayer")
    return make<NESpaceToBatchLayer>(input, number("block", 1), number("block", 0),
                                     Size2D(margins[2], margins[0]), Size2D(margins[3], margins[1]),
                                     output);
  if (name == "NEBatchToSpaceLayer")
    return make<NEBatchToSpaceLayer>(input, number("block", 1), number("block", 0), output,
                                     CropInfo(margins[2], margins[3], margins[0], margins[1]));
  if (name == "NEStackLayer") {
    std::vector<ITensor *> inputs;
    for (const string &each : values<string>("inputs")) inputs.push_back(tensor(each));
    return make<NEStackLayer>(inputs, number("axis"), output);
  }
  throw std::invalid_argument("no such function: " + name);
}

int main(int, char **argv) {
  folder = string(argv[1]) + "/";
  std::ifstream lines(folder + "job");
  for (string key; lines >> key;) std::getline(lines, job[key]);
  NEScheduler::get().set_num_threads(1);

  Function function;
  try {
    function = configure(word("function"));
  } catch (const Declined &declined) {
    std::ofstream(folder + "declined") << declined.reason;
    close(BEGIN);  // the model expects a region
    close(END);
    return 0;
  }
  for (auto &[name, t] : tensors) t.allocator()->allocate();
  for (const string &name : values<string>("inputs")) {
    std::ifstream file(folder + name + ".bin", std::ios::binary);
    file.exceptions(std::ios::failbit);
    each_row(tensors.at(name), [&](char *row, size_t bytes) { file.read(row, bytes); });
  }
  function->run();  // packs the weights
  close(BEGIN);
  function->run();
  close(END);
  std::ofstream file(folder + "output.bin", std::ios::binary);
  each_row(tensors.at("output"), [&](char *row, size_t bytes) { file.write(row, bytes); });
}
