"""What a library's statuses say, and the tests behind its "unsupported"."""

from tilewright.artifact.abi import Status
from tilewright.targets import Target

# The bits are those of Linux's arm64 asm/hwcap.h, and of CPUID leaves 1, 7 and 7.1 as EAX to EDX.
# XCR0 must show that the SSE and AVX registers are saved (0x06), and AVX-512's too (0xE6).
FEATURE_TESTS = {
    "fullfp16": "(hwcap >> 9 & 3) == 3",
    "dotprod": "hwcap >> 20 & 1",
    "fp16fml": "hwcap >> 23 & 1",
    "i8mm": "hwcap2 >> 13 & 1",
    "bf16": "hwcap2 >> 14 & 1",
    "sme": "hwcap2 >> 23 & 1",
    "sme2": "hwcap2 >> 37 & 1",
    "sse3": "leaf1[2] & 1",
    "ssse3": "leaf1[2] >> 9 & 1",
    "fma": "leaf1[2] >> 12 & 1",
    "sse4.1": "leaf1[2] >> 19 & 1",
    "sse4.2": "leaf1[2] >> 20 & 1",
    "avx": "leaf1[2] >> 28 & 1 && (xcr0 & 0x06) == 0x06",
    "f16c": "leaf1[2] >> 29 & 1",
    "avx2": "leaf7[1] >> 5 & 1",
    "avx512f": "leaf7[1] >> 16 & 1 && (xcr0 & 0xE6) == 0xE6",
    "avx512dq": "leaf7[1] >> 17 & 1",
    "avx512bw": "leaf7[1] >> 30 & 1",
    "avx512vl": "leaf7[1] >> 31 & 1",
    "avx512vnni": "leaf7[2] >> 11 & 1",
    "avxvnni": "leaf71[0] >> 4 & 1",
}

# Other systems are asked about an Arm CPU: Apple's by the names of sysctl, and Windows by the
# numbers of winnt.h. Older Windows names only the dot product, which implies float16 on every CPU
# that it runs on. None names fp16fml, which every CPU with i8mm has.
_ARM_FEATURES = {
    "fullfp16": ("FP16", 43),
    "dotprod": ("DotProd", 43),
    "fp16fml": ("FHM", 66),
    "i8mm": ("I8MM", 66),
    "bf16": ("BF16", 68),
    "sme": ("SME", 70),
    "sme2": ("SME2", 71),
}
_ARM_TESTS = {
    "linux": {},
    "apple": {f: f'readNumber("hw.optional.arm.FEAT_{n}")' for f, (n, _) in _ARM_FEATURES.items()},
    "windows": {f: f"IsProcessorFeaturePresent({n})" for f, (_, n) in _ARM_FEATURES.items()},
}

# The codes that the wrapper's calls, and those that set up a device, are specified to return.
OPENCL_ERRORS = {
    -1: "DEVICE_NOT_FOUND",
    -2: "DEVICE_NOT_AVAILABLE",
    -3: "COMPILER_NOT_AVAILABLE",
    -4: "MEM_OBJECT_ALLOCATION_FAILURE",
    -5: "OUT_OF_RESOURCES",
    -6: "OUT_OF_HOST_MEMORY",
    -11: "BUILD_PROGRAM_FAILURE",
    -13: "MISALIGNED_SUB_BUFFER_OFFSET",
    -14: "EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST",
    -30: "INVALID_VALUE",
    -33: "INVALID_DEVICE",
    -34: "INVALID_CONTEXT",
    -36: "INVALID_COMMAND_QUEUE",
    -38: "INVALID_MEM_OBJECT",
    -45: "INVALID_PROGRAM_EXECUTABLE",
    -54: "INVALID_WORK_GROUP_SIZE",
    -55: "INVALID_WORK_ITEM_SIZE",
    -57: "INVALID_EVENT_WAIT_LIST",
    -61: "INVALID_BUFFER_SIZE",
    -63: "INVALID_GLOBAL_WORK_SIZE",
    -1001: "PLATFORM_NOT_FOUND_KHR",
}

# A model has no layouts, windows or weights to get wrong.
_ONLY_FOR_KERNELS = {
    Status.ERROR_TOO_LARGE,
    Status.ERROR_LAYOUT,
    Status.ERROR_WINDOW,
    Status.ERROR_PACKED,
    Status.ERROR_NO_WEIGHTS,
}

WEIGHTS_MESSAGES = {
    Status.ERROR_NO_WEIGHTS: "the weights are NULL, or not open",
    Status.ERROR_WEIGHTS_FILE: "the file of weights cannot be opened or mapped",
    Status.ERROR_WEIGHTS_SHORT: "the file of weights is cut short",
    Status.ERROR_WEIGHTS_DAMAGED: "the file is damaged, or is not one of weights",
    Status.ERROR_WEIGHTS_FOREIGN: "the weights are for a library with other code",
}
"""Only a library whose weights are in a file has these."""


def feature_tests(target: Target) -> dict[str, str]:
    return FEATURE_TESTS | _ARM_TESTS[target.platform.family]


def messages(target: Target, is_model: bool, is_plain: bool) -> dict[Status, str]:
    every = _messages(target)
    if not is_model:
        return every
    own = {status: text for status, text in every.items() if status not in _ONLY_FOR_KERNELS} | {
        Status.ERROR_OVERLAP: "an output or the arena overlaps another argument",
        Status.ERROR_WORKSPACE: "the arena is missing or too small",
        Status.ERROR_BUFFER: "a buffer is too small, or its flags forbid a read or write of it",
        Status.ERROR_RANGE: "a layer's index or a count of threads is out of range",
    }
    if is_plain:
        return {status: text for status, text in own.items() if status != Status.ERROR_SIZE}
    return own | {
        Status.ERROR_SIZE: "a run-time size is out of its range, or the model cannot take it",
        Status.ERROR_OVERLAP: "an output, the state or the arena overlaps another argument",
        Status.ERROR_RANGE: "an index or a count of threads is out of range",
    }


def _messages(target: Target) -> dict[Status, str]:
    features = ", ".join(sorted(target.cpu.features)) or target.cpu.arch
    loader = "".join(target.platform.opencl_libraries[-1:])
    return {
        Status.OK: "success",
        Status.ERROR_UNSUPPORTED: (
            "the device's work-groups or local memory are too small for a kernel"
            if target.gpu
            else f"this CPU lacks one of the features that the kernels need: {features}"
        ),
        Status.ERROR_NULL: "a required argument is NULL",
        Status.ERROR_ALIGNMENT: "a pointer or buffer is not aligned as required",
        Status.ERROR_SIZE: "a run-time size is negative, or above 2^31 - 1",
        Status.ERROR_TOO_LARGE: (
            "a tensor reaches 2^31 elements, or a workspace or packed weights 2^31 bytes"
            if target.gpu
            else "a tensor reaches past 2^48 elements"
        ),
        Status.ERROR_LAYOUT: "an offset or stride is not valid for its tensor",
        Status.ERROR_OVERLAP: "the output overlaps another argument",
        Status.ERROR_WINDOW: "the window is outside the kernel's, or off its steps",
        Status.ERROR_WORKSPACE: "the workspace is missing or too small",
        Status.ERROR_BUFFER: "a buffer is too small",
        Status.ERROR_PACKED: "the weights were packed by other code, or for other sizes",
        Status.ERROR_NO_WEIGHTS: "the kernel has no weights to pack",
        Status.ERROR_RANGE: "an index, count or tensor name is out of range",
        Status.ERROR_RESOURCES: "memory or threads have run out",
        Status.ERROR_NO_OPENCL: f"no OpenCL 1.2 library could be loaded ({loader})",
    }
