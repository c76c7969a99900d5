"""Runs the C compiler: Zig's, which cross-compiles with no system package, or the user's own."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from tilewright.caches import cache_variables
from tilewright.codegen.cache import Cache, content_key
from tilewright.errors import Error
from tilewright.targets import Cpu
from tilewright.targets.platform import LINUX, Platform

# Wrappers are built for the baseline CPU, so that they can report a missing feature. Zig would
# otherwise add debug information, which holds paths, and its undefined-behaviour sanitizer.
_FLAGS = ("-g0", "-fno-sanitize=undefined", "-ffunction-sections", "-fdata-sections")
# These give Zig other headers or flags than its own.
_ZIG_SETTINGS = {"CPATH", "C_INCLUDE_PATH", "CCC_OVERRIDE_OPTIONS", "ZIG_LIB_DIR", "ZIG_LIBC"}
_INCLUDE = re.compile(rb'^\s*#\s*include\s*"([^"]+)"', re.M)

Command = list[str | Path]


class Toolchain:
    def __init__(self, cpu: Cpu, cc: str | None = None, platform: Platform = LINUX) -> None:
        """`cc` is a command, with any arguments, quoted as in a shell."""
        self._arch, self._platform, self._format = cpu.arch, platform, platform.object_format
        # The compiler's library converts float16 in software, and probes Windows' stack.
        converts_halves = cpu.arch == "aarch64" or "f16c" in cpu.features
        self._needs_helpers = not converts_halves or platform.family == "windows"
        try:
            self._zig = str(files("ziglang") / "zig")
        except ImportError:
            raise Error("the ziglang package is missing: install Tilewright again") from None
        self._cc = None if cc is None else _parse_command(cc)

    @property
    def has_c_library(self) -> bool:
        """Without one it can only assemble and archive."""
        return bool(self._cc) or self._platform.zig_has_c_library

    def compile(self, source: Path, output: Path) -> None:
        """Makes a small, position-independent object, the same wherever `source` is."""
        command = [*self._compiler(optimise="-Os"), *self._format.compile_options]
        self._compile(command, source, output)
        if not (output.exists() and self._format.is_object(output, self._arch)):
            raise Error(
                f"the C compiler {shlex.join(self._cc or [self._zig])!r} does not make "
                f"{self._format.name} objects for {self._arch}; accepted: one that does, such as "
                f"clang --target={self._platform.triple(self._arch)}"
            )

    def archive(self, objects: Sequence[Path], output: Path) -> None:
        output.unlink(missing_ok=True)
        self._run(
            [self._zig, "ar", "rcsD", f"--format={self._format.archive_format}", output, *objects]
        )

    def link_shared(self, objects: Sequence[Path], output: Path) -> None:
        """On Windows it also writes the import library, beside `output`."""
        options: Command = [each.format(name=output.name) for each in self._format.shared_options]
        if name := self._platform.import_library(output.stem):
            options += ["-Xlinker", "--out-implib", "-Xlinker", output.with_name(name)]
        # Zig's compiler_rt takes 4 s to build on first use.
        if not self._cc:
            options += self._format.no_undefined_options
            options += [] if self._needs_helpers else ["-rtlib=none"]
        with TemporaryDirectory(prefix="tilewright-") as scratch:
            if self._format.unexported:
                (hiding := Path(scratch, "unexported.s")).write_text(self._format.unexported)
                objects = [*objects, hiding]
            self._link([*self._compiler(), *options], objects, output)

    def compile_program(self, source: Path, output: Path, static: bool = False) -> None:
        """Makes an object for `link_program`."""
        self._compile(self._compiler(static), source, output)

    def link_program(
        self,
        inputs: Sequence[Path],
        output: Path,
        include: Sequence[Path] = (),
        static: bool = False,
    ) -> None:
        """Builds a program from sources, objects and archives. A static one cannot load OpenCL."""
        options: Command = ["-Wl,-S", *(["-static"] if static else [])]
        for folder in include:
            options += ["-I", folder]
        self._link([*self._compiler(static), *options], inputs, output)

    @cached_property
    def _protection(self) -> list[str]:
        """The option for BTI and signed returns, unless the compiler is older than GCC 9."""
        if self._arch != "aarch64":
            return []
        kinds = "standard" if self._format.signing_key == "a_key" else "bti+pac-ret+b-key"
        option = f"-mbranch-protection={kinds}"
        try:
            if self._cc:
                self._run([*self._cc, option, "-E", "-xc", "-"])
        except Error:
            return []
        return [option]

    def _compiler(self, static: bool = False, optimise: str = "-O2") -> list[str]:
        flags = [optimise, *_FLAGS, *self._protection]
        if self._cc:
            return [self._cc[0], *flags, *self._cc[1:]]
        target = ["-target", self._platform.zig_triple(self._arch, static), "-mcpu=baseline"]
        return [self._zig, "cc", *target, *flags]

    def _compile(self, command: list[str], source: Path, output: Path) -> None:
        """Only Zig's objects are cached: another compiler reads headers that we cannot list."""
        cache, key = Cache.of_user(), None
        if source.suffix == ".c" and not self._cc and _ZIG_SETTINGS.isdisjoint(os.environ):
            key = content_key(command[1:], [*_with_headers(source)])
        if code := cache.read(key):
            output.write_bytes(code)
        else:
            self._run([*command, "-c", source, "-o", output])
            if key:
                cache.write(key, output.read_bytes())

    def _link(self, command: Command, inputs: Sequence[Path], output: Path) -> None:
        pages = self._platform.page_options(self._arch)
        self._run([*command, *pages, *inputs, "-o", output, *self._platform.libraries()])

    def _run(self, command: Command) -> None:
        # Zig keeps every object that it compiles, for ever, unless given a place to lose them.
        with TemporaryDirectory(prefix="tilewright-") as scratch:
            # It also misreads paths with \, : or %, so it runs there and never sees TMPDIR's name.
            start = os.path.realpath(scratch) if command[0] == self._zig else None
            words = [_spelt(word, start) if isinstance(word, Path) else word for word in command]
            caches = cache_variables() | {"ZIG_LOCAL_CACHE_DIR": "." if start else scratch}
            done = subprocess.run(
                words,
                cwd=start,
                env=os.environ | caches,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
            )
        if done.returncode:
            raise Error(f"the C compiler failed: {shlex.join(words)}\n{done.stderr.strip()}")


def _with_headers(source: Path) -> Iterator[tuple[str, bytes]]:
    """The name and text of a C file, and of each file of ours that it includes."""
    text = source.read_bytes()
    yield source.name, text
    for name in _INCLUDE.findall(text):
        if (header := source.parent / os.fsdecode(name)).is_file():
            yield from _with_headers(header)


def _spelt(path: Path, start: str | None) -> str:
    """Relative to `start`, else absolute. Neither form can be taken for an option."""
    is_reachable = start and Path(start).drive == path.resolve().drive
    return f"./{os.path.relpath(path.resolve(), start)}" if is_reachable else str(path.absolute())


def _parse_command(cc: str) -> list[str]:
    try:
        words = [cc] if shutil.which(cc) else shlex.split(cc)
    except ValueError as error:
        raise Error(f"cannot read the C compiler command {cc!r}: {error}") from None
    program = shutil.which(words[0]) if words else None
    if program is None:
        raise Error(f"the C compiler {cc!r} was not found")
    return [str(Path(program).absolute()), *words[1:]]
