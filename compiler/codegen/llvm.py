"""Compiles TIR into an object file of plain C functions, with TVM's LLVM."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tvm
from tvm import ir, tirx

from tilewright.codegen.bfloat16 import llvm_functions, without_bfloat16
from tilewright.codegen.division import truncate_divisions
from tilewright.codegen.unbind import unbind_values
from tilewright.targets import Cpu
from tilewright.targets.platform import LINUX, Platform

# A schedule has decided how far each loop is unrolled and vectorised.
_OPTIONS = [
    "-unroll-threshold:uint=0",
    "-unroll-threshold-aggressive:uint=0",
    "-unroll-runtime:bool=false",
    "-unroll-allow-partial:bool=false",
    "-unroll-allow-peeling:bool=false",
    "-enable-nontrivial-unswitch:bool=false",
    "-unswitch-threshold:int=0",
    "-force-vector-width:uint=1",
    "-force-vector-interleave:uint=1",
]

# It has also ordered a tile's instructions to fit the registers. On aarch64, this heuristic
# reorders them so that they spill.
_NEON_OPTIONS = ["-misched-cluster:bool=false"]
# And this pass would move a convolution's tests of the border onto the vector pipes.
_NEON_OPTIONS += ["-slp-threshold:int=10000"]

# This pass regroups chains of integer additions, which makes 8-bit tiles spill.
_X86_OPTIONS = ["-x86-machine-combiner:bool=false"]

_LONGEST_VECTOR = 256  # bytes, in streaming mode
_RED_ZONE = 128  # what an x86-64 function may use below its stack pointer


def _target(cpu: Cpu, platform: Platform) -> tvm.target.Target:
    # Android keeps its shadow call stack in x18.
    features = sorted(cpu.features) + ["neon", "reserve-x18"] * (cpu.arch == "aarch64")
    return tvm.target.Target(
        {
            "kind": "llvm",
            "mtriple": platform.triple(cpu.arch),
            "mcpu": "generic" if cpu.arch == "aarch64" else "x86-64",
            "mattr": [f"+{feature}" for feature in features] or ["+sse2"],
            "cl-opt": _OPTIONS + (_NEON_OPTIONS if cpu.arch == "aarch64" else _X86_OPTIONS),
        }
    )


def assembly(
    functions: Mapping[str, tirx.PrimFunc],
    tables: Mapping[str, np.ndarray],
    cpu: Cpu,
    platform: Platform = LINUX,
) -> str:
    target = _target(cpu, platform)
    attributes = {"target": target, "tirx.noalias": True}
    module = tvm.IRModule()
    lowered = {name: without_bfloat16(function) for name, function in functions.items()}
    changed = (function for name, function in lowered.items() if function is not functions[name])
    helpers = _table_functions(tables) + llvm_functions(changed, cpu)
    for name, function in lowered.items():
        prepared = unbind_values(truncate_divisions(function))
        if helpers and not module.functions:  # one import serves the whole module
            imported = ir.StringImm(helpers)
            prepared = prepared.with_body(
                tirx.AttrStmt(0, "pragma_import_llvm", imported, prepared.body)
            )
        module[name] = prepared.with_attr({"global_symbol": name, **attributes})
    optimised = tvm.get_global_func("target.build.llvm")(module, target).inspect_source("ll")
    return _mend_masks(
        _parse(_pin(_reload(_tidy(optimised, cpu, platform)), cpu)).inspect_source("s")
    )


def assemble(text: str, cpu: Cpu, platform: Platform = LINUX) -> bytes:
    # The module around the text says again what Apple's systems and Windows note in every object.
    text = re.sub(r'^(\t\.build_version .*|"?@feat\.00"? = .*)$', "", text, flags=re.M)
    text += f"\n{platform.object_format.note(cpu.arch)}"
    quoted = (line.replace("\\", "\\5C").replace('"', "\\22") for line in text.splitlines())
    target = str(_target(cpu, platform)).replace('"', "\\22")
    lines = [
        f'target triple = "{platform.triple(cpu.arch)}"',
        *(f'module asm "{line}"' for line in quoted),
        "!llvm.module.flags = !{!0}",
        f'!0 = !{{i32 2, !"tvm_target", !"{target}"}}',
    ]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.o")
        _parse("\n".join(lines)).write_to_file(str(path))
        return path.read_bytes()


def stack_bytes(text: str, cpu: Cpu) -> int:
    """An upper bound on any one function's frame: all that it ever lowers the stack pointer by."""
    frames = []
    # On Windows, a function with a large frame first has a helper touch each of its pages.
    text = re.sub(r"movl\s+\$(\d+), %eax\s+callq\s+_+chkstk\w*", r"subq $\1, %rsp", text)
    text = re.sub(
        r"mov\s+x15, #(\d+)[\s\w.]*?bl\s+__chkstk", lambda m: f"sub sp, sp, #{16 * int(m[1])}", text
    )
    for body in re.split(r"^\s*\.globl.*$", text, flags=re.M):
        if cpu.arch == "aarch64":
            pushed = re.findall(r"\[sp, #-(\d+)\]!", body)
            vectors = re.findall(r"adds?vl\s+(?:sp|x9), sp, #-(\d+)", body)
            pushed += [_LONGEST_VECTOR * int(count) for count in vectors]
            lowered = re.findall(r"sub\s+(?:sp|x9), sp, #(\d+)(, lsl #12)?", body)
            frames.append(
                64 + sum(map(int, pushed)) + sum(int(n) << 12 * bool(s) for n, s in lowered)
            )
        else:
            lowered = re.findall(r"(?:subq\s+\$|(?:and|add)q\s+\$-)(\d+), %rsp", body)
            frames.append(_RED_ZONE + 8 * (1 + body.count("pushq")) + sum(map(int, lowered)))
    return max(frames)


def _table_functions(tables: Mapping[str, np.ndarray]) -> str:
    """TIR has no constant arrays, so `table_NAME()` gives one's address, and TVM inlines it.

    `externally_initialized` hides the values, or LLVM would copy each vector of them to a constant
    of its own, with an address of its own to compute.
    """
    lines = []
    for name, values in tables.items():
        array = f'[{values.nbytes} x i8] c"\\' + values.tobytes().hex("\\") + '"'
        lines.append(f"@data_{name} = private externally_initialized constant {array}, align 16")
        lines.append(f"define ptr @table_{name}() {{ ret ptr @data_{name} }}")
    return "\n".join(lines)


def _tidy(module: str, cpu: Cpu, platform: Platform) -> str:
    """Does in LLVM's IR what TVM has no option, attribute or pass for."""
    # It always adds float16 helpers, whose weak symbols would displace the C runtime's.
    module = re.sub(r"^define weak .*?^}\n", "", module, flags=re.M | re.S)
    # It exports every function, and a DLL that exports any by name exports no other.
    module = module.replace("define dllexport ", "define ")
    # It always asks for debug information.
    module = module.replace("emissionKind: FullDebug", "emissionKind: NoDebug")
    # Its target has no processor to tune for, and `mcpu` would enable features that the wrapper
    # does not test for.
    attributes = f'"tune-cpu"="{cpu.tune}" "min-legal-vector-width"="{cpu.vector_bytes * 8}"'
    # Nor can it ask for `-mbranch-protection=standard`, whose instructions older cores skip.
    if cpu.arch == "aarch64":
        attributes += ' "branch-target-enforcement" "sign-return-address"="non-leaf"'
        attributes += f' "sign-return-address-key"="{platform.object_format.signing_key}"'
    # Windows walks a stack only by tables, so each function with a frame must have one.
    attributes += " uwtable" * (platform.family == "windows")
    return module.replace('"target-cpu"=', f'{attributes} "target-cpu"=')


def _reload(module: str) -> str:
    """Turns each call of `reload_TYPE(address)` into a volatile load, which is never merged.

    An imported function would be inlined before LLVM optimises, and a GEMM then spills more.
    """
    address = r"getelementptr[^)]+\)|[%@][^)]+"  # a place in a table, or a name
    call = rf"(?:tail )?call (<[^>]+>|\w+) @reload_\w+\(ptr [^%@]*?({address})\)(?: #\d+)?"
    return re.sub(call, r"load volatile \1, ptr \2, align 1", module)


def _pin(module: str, cpu: Cpu) -> str:
    """Turns each call of `pin_TYPE(value)` into empty assembly, which nothing is moved across."""

    def empty(call: re.Match[str]) -> str:
        vector = "w" if cpu.arch == "aarch64" else "v"
        register = vector if call[1].startswith("<") else "r"
        return f'call {call[1]} asm sideeffect "", "={register},0"({call[2]})'

    return re.sub(r"(?:tail )?call (<[^>]+>|\w+) @pin_\w+\((.*)\)(?: #\d+)?", empty, module)


def _mend_masks(text: str) -> str:
    """With AVX-512, LLVM 22 can give a `movmsk` one of the registers from 16 up, which it cannot
    encode. That register is swapped with the first for the one instruction."""

    def swapped(found: re.Match[str]) -> str:
        high = f"%zmm{found[2]}"
        pairs = (high, "%zmm0"), ("%zmm0", high), (high, "%zmm0")
        swap = "".join(f"vpxord {a}, {b}, {b}\n" for a, b in pairs)
        return f"{swap}{found[1]}0{found[3]}{swap}"

    return re.sub(r"(v(?:movmskp[sd]|pmovmskb)\s+%[xy]mm)(1[6-9]|[23]\d)(, .*\n)", swapped, text)


def _parse(module: str) -> tvm.runtime.Module:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.ll")
        path.write_bytes(module.encode())
        return tvm.runtime.load_module(str(path))
