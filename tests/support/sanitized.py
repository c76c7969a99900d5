"""Runs a C program against libraries' wrappers, all under sanitizers."""

import platform
import subprocess

from support.cprograms import PROGRAMS, STRICT, run


def run_sanitized(libraries, program, sanitizers, tmp_path, flags=(), arguments=(), **options):
    """Compiles the wrappers' sources too, so the archives supply only kernels and constants."""
    flags = [*flags, "-std=c99", *STRICT, "-O1", f"-fsanitize={sanitizers}"]
    flags += ["-fno-sanitize-recover=all", *(f"-I{library / 'include'}" for library in libraries)]
    inputs = [path for kind in ("src/*.c", "lib/*.a") for x in libraries for path in x.glob(kind)]
    run("gcc", *flags, PROGRAMS / program, *inputs, "-pthread", "-o", tmp_path / "program")
    # Older sanitizers cannot start under the address randomisation of newer kernels.
    fixed = ["setarch", platform.machine(), "-R"]
    is_allowed = subprocess.run([*fixed, "true"], capture_output=True).returncode == 0
    return run(
        *(fixed if is_allowed else []), tmp_path / "program", *arguments, cwd=tmp_path, **options
    )
