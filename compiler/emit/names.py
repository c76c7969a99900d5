"""Turns users' names into C identifiers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from hashlib import sha256
from itertools import chain, count

from tilewright.artifact.dtypes import DTYPES
from tilewright.artifact.identifiers import KEYWORDS
from tilewright.errors import Error
from tilewright.ir import Dim

MAX_LENGTH = 200  # "lib" + name + "-config.cmake" and the like must fit a file name's 255 bytes

# A library with one of these names would shadow a system header, or repeat a name such as
# X_OK, timer_create or cl_program.
_SYSTEM_NAMES = """
    alloca assert cl complex cpuid ctype dirent dlfcn elf endian errno error fcntl features fenv
    float glob inttypes limits link locale malloc math memory poll pthread regex sched search
    semaphore setjmp signal stdarg stdatomic stdbool stddef stdint stdio stdlib string strings
    threads time timer unistd wchar wctype f r w x
"""
# The rest of the macros in lower case that would replace a port's name.
_MACROS = r"""
    imaginary|noreturn|math_errhandling|h_errno|h_addr|d_fileno|sched_priority
    |(st|sa|si|sigev|s6|ifr|ifc)_.*
"""
_HASH_DIGITS = 8  # among a hundred names, two share a hash about once in a million times
_MAX_FIELD = 48  # C99 tells names apart by their first 63 characters


def _words(name: str) -> str:
    """Never holds two underscores together: C++ reserves those, and `symbol_prefix` uses them."""
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")


def _hashed(name: str) -> str:
    """The name's first words, and a hash that tells it from other names with those words."""
    # macOS spells file names with their accents apart, and a file's name need not be UTF-8.
    text = unicodedata.normalize("NFC", name).encode(errors="surrogatepass")
    return _words(f"{_words(name)[:_MAX_FIELD]} {sha256(text).hexdigest()[:_HASH_DIGITS]}")


def _identifier(name: str) -> str:
    return words if 0 < len(words := _words(name)) <= MAX_LENGTH else _hashed(name)


def library_identifier(name: str) -> str:
    """The stem of a library's files, and the prefix of its symbols."""
    identifier = _identifier(name)
    is_usable = _words(name)[:1].isalpha() and identifier.lower() not in _SYSTEM_NAMES.split()
    return identifier if is_usable else f"tw_{identifier}"


def kernel_identifiers(names: Iterable[str]) -> list[str]:
    """What follows the library's prefix in each kernel's symbols."""
    wanted = [(name, _identifier(name)) for name in names]
    counts = Counter(identifier for _, identifier in wanted)
    owners: dict[str, str] = {}
    for name, plain in wanted:
        identifier = plain if counts[plain] == 1 or name.isascii() else _hashed(name)
        if identifier in owners:
            raise Error(
                f"kernels {owners[identifier]!r} and {name!r} would both be {identifier} in C; "
                "accepted: names that differ in their letters or digits"
            )
        owners[identifier] = name
    return list(owners)


def c_types(library: str, dtype: str, is_output: bool, is_buffer: bool) -> tuple[str, str]:
    """The type of a tensor's element, and that of the argument: a pointer or an OpenCL buffer."""
    element = DTYPES[dtype].storage.format(library=library)
    return (
        element,
        "struct _cl_mem *" if is_buffer else f"{'' if is_output else 'const '}{element} *",
    )


def symbol_prefix(library: str, tag: str | int) -> str:
    """Starts the symbols of one of a library's compiled kernels, which `tag` tells apart."""
    return f"{library_identifier(library)}__{tag}_"


def name_sizes(size: Dim, names: Sequence[str]) -> str:
    """A compiled kernel's size as text, with the user's `names` for its run-time sizes."""
    return re.sub(r"\bsize(\d+)\b", lambda match: names[int(match[1])], str(size))


def size_fields(names: Collection[str], taken: Collection[str]) -> list[str]:
    """A struct member for each run-time size: its name, and an underscore if that is not free."""
    unusable = {*KEYWORDS, *taken}
    fields: list[str] = []
    for name in names:
        field = name
        while field in unusable or field in fields or (field != name and field in names):
            field += "_"
        fields.append(field)
    return fields


def unused_name(name: str, used: set[str]) -> str:
    """With a number after it if need be. It is then used."""
    numbered = (f"{name}_{i}" for i in count(2))
    used.add(free := next(each for each in chain([name], numbered) if each not in used))
    return free


def member_fields(
    library: str, roles: Mapping[str, Sequence[str]], taken: Sequence[str] = ()
) -> list[str]:
    """A struct member for each of a model's ports and sizes. Users cannot rename those, so none
    is refused. They are in lower case, which few macros are, so their capitals differ too."""
    reserved = {*KEYWORDS, *taken, "arena", "arena_bytes", f"{library}_half", f"{library}_bfloat16"}
    wanted = []
    for role, names in roles.items():
        for name in names:
            field = _words(_words(name)[:_MAX_FIELD]).lower()
            is_taken = field in reserved or re.fullmatch(_MACROS, field, re.VERBOSE)
            wanted.append(
                field if field[:1].isalpha() and not is_taken else _words(f"{role} {field}")
            )
    used, counts, fields = set(wanted), Counter[str](), []
    for stem in wanted:
        counts[stem] += 1
        field = stem
        while counts[stem] > 1 and (field := f"{stem}_{counts[stem]}") in used:
            counts[stem] += 1
        used.add(field)
        fields.append(field)
    return fields
