// Two CPU libraries and an OpenCL one, in one C++ program.
#include "first.h"
#include "second.h"
#include "third.h"
#include "first.h"

#include <vector>

#include "expect.h"

template <typename Args, typename Query, typename Run>
static void multiply(Args args, Query workspaceBytes, Run run) {
  std::vector<float> output(M * N);
  args.a = a, args.b = b, args.output = output.data();
  OK(workspaceBytes(&args, 1, &args.workspace_bytes));
  std::vector<char> workspace(args.workspace_bytes);
  args.workspace = workspace.data();
  OK(run(&args, nullptr));
  OK(memcmp(output.data(), product, sizeof product));
}

int main() {
  makeData();
  first_mm_args first{};
  first.class_ = M;
  multiply(first, first_mm_workspace_bytes, first_mm_run);
  second_mm_args second{};
  second.a_ = M;
  multiply(second, second_mm_workspace_bytes, second_mm_run);
  OK(third_supported());
}
