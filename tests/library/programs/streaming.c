/* Calls an SME kernel as code that owns ZA does: see AAPCS64, "The ZA lazy saving scheme".
 * Prints the library's variant, and the GEMM's output for the matrices that it reads. */
#include <sys/auxv.h>

#include "expect.h"
#include "ops.h"

#define SME(text) ".arch armv8-a+sme\n" text

enum { kSide = 256, kMostBytes = 256 };
static int8_t lhs[kSide * kSide], rhs[kSide * kSide], output[kSide * kSide];
static uint8_t kept[kMostBytes * kMostBytes], saved[kMostBytes * kMostBytes];
static uint8_t workspace[1 << 18] __attribute__((aligned(64)));

static __attribute__((noinline)) void multiply(void) {
  ops_mm_args args = {0};
  args.a = lhs, args.b = rhs, args.output = output;
  args.workspace = workspace, args.workspace_bytes = sizeof workspace;
  OK(ops_mm_run(&args, NULL));
}

/* Changing mode clears the vector registers, of which the callee must keep d8 to d15. */
static void multiplyAndKeepRegisters(void) {
  register double first __asm__("d8") = 8, last __asm__("d15") = 15;
  uint64_t modes;
  __asm__ volatile("" : "+w"(first), "+w"(last));
  multiply();
  __asm__ volatile(SME("mrs %2, svcr") : "+w"(first), "+w"(last), "=r"(modes));
  EXPECT(first == 8 && last == 15);
  EXPECT(modes == 0);
}

static void multiplyWithDormantZa(void) {
  uint64_t bytes, block[2] __attribute__((aligned(16))), owner;
  __asm__ volatile(SME("rdsvl %0, #1\nsmstart za") : "=r"(bytes));
  for (size_t i = 0; i < sizeof kept; i++) kept[i] = (uint8_t)(i % 251 + 1);
  for (uint64_t row = 0; row < bytes; row++)
    __asm__ volatile(SME("mov x12, %0\nldr za[w12, 0], [%1]")::"r"(row), "r"(kept + row * bytes)
                     : "x12", "memory");
  block[0] = (uintptr_t)saved, block[1] = bytes - 1; /* the last row is not to be saved */
  __asm__ volatile(SME("msr tpidr2_el0, %0")::"r"(block) : "memory");
  multiplyAndKeepRegisters();
  __asm__ volatile(SME("mrs %0, tpidr2_el0") : "=r"(owner)::"memory");
  EXPECT(owner == 0);
  EXPECT(!memcmp(kept, saved, bytes * (bytes - 1)) && !saved[bytes * (bytes - 1)]);
}

int main(void) {
  EXPECT(fread(lhs, sizeof lhs, 1, stdin) && fread(rhs, sizeof rhs, 1, stdin));
  if (getauxval(AT_HWCAP2) >> 23 & 1) {
    multiplyAndKeepRegisters();
    multiplyWithDormantZa();
  } else {
    multiply();
  }
  puts(ops_variant());
  return !fwrite(output, sizeof output, 1, stdout);
}
