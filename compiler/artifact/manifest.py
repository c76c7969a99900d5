"""manifest.json: what a built library holds, for tools and for loading it."""

import json
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from hashlib import file_digest, sha256
from math import prod
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import ConfigDict, Field, TypeAdapter, with_config

from tilewright.artifact.abi import ARENA_PORT, MAIN_ENTRY, STATE_PORT
from tilewright.artifact.migration import from_version_1
from tilewright.artifact.sizes import Bounds, Dim, Symbolic, replaced, resolved, size_refusal
from tilewright.artifact.target import StoredTarget
from tilewright.artifact.tensors import (
    Place,
    Result,
    StateTensor,
    StoredDim,
    TensorType,
    room_for,
)
from tilewright.errors import Error

MANIFEST = "manifest.json"
FORMAT = "tilewright-library"
VERSION = 2
"""Covers this file and the C interface's untyped functions, which Python calls."""
_ENVELOPE = ("format", "version", "fingerprint", "files")
"""The keys of the JSON that the fingerprint does not cover."""


@dataclass(frozen=True)
class WindowRecord:
    name: str
    extent: str
    """As text, in `size0`, `size1` and so on."""
    step: int


@dataclass(frozen=True)
class KernelRecord:
    """One of a spec's kernels, or of those that a model's layers call."""

    name: str
    op: str
    keys: dict[str, Any]
    """The operator's keys that differ from their defaults."""
    strided: tuple[str, ...]
    config: dict[str, int | bool | str]
    origin: str
    note: str
    sizes: tuple[str, ...]
    """The names of the run-time sizes, in the C interface's order."""
    tensors: tuple[TensorType, ...]
    """The inputs, then the outputs."""
    weights: str | None
    window: tuple[WindowRecord, ...]
    output_count: int = 1

    @property
    def table(self) -> dict[str, Any]:
        """The operator, as a spec would give it."""
        strided = {"strided": list(self.strided)} if self.strided else {}
        return {"op": self.op, **self.keys, **strided}

    @property
    def inputs(self) -> tuple[TensorType, ...]:
        return self.tensors[: -self.output_count]

    @property
    def outputs(self) -> tuple[TensorType, ...]:
        return self.tensors[-self.output_count :]


@dataclass(frozen=True)
class LayerRecord:
    name: str
    summary: str
    multiply_adds: StoredDim
    bytes_moved: StoredDim
    result: Result | None


@dataclass(frozen=True)
class FileRecord:
    name: str
    """Without its folder, which says nothing on another machine."""
    sha256: str
    """The file's and, after a plus sign each, those of its external data, in the order of their
    paths."""
    options: dict[str, Any] | None = None
    """The keys of a spec's table that read it as the library has it. None in earlier releases."""

    @classmethod
    def of(cls, path: Path, data_files: Iterable[Path] = ()) -> "FileRecord":
        return cls(path.name, "+".join(map(file_hash, [path, *sorted(data_files)])))

    @property
    def own_sha256(self) -> str:
        return self.sha256.partition("+")[0]


@dataclass(frozen=True)
class PrecisionRecord:
    """What came of `--precision`."""

    dtype: str
    """`float32` for a CPU that has no arithmetic of the type that was asked for."""
    kept: tuple[tuple[str, str], ...] = ()
    """The layers that `--data` kept in float32, each with the reason."""
    error: float | None = None
    """What remains on that data, by simulation, relative to an output's norm."""


@dataclass(frozen=True, kw_only=True)
class ModelFacts:
    """What a manifest keeps of a model's plan just as it is."""

    name: str = MAIN_ENTRY
    inputs: tuple[TensorType, ...]
    """Dense, with the model's own names. A scalar's shape is (). State is no port."""
    outputs: tuple[TensorType, ...]
    arena_bytes: int
    live_bytes: int
    """The most that is live at once, which no arena could be smaller than."""
    scratch_bytes: int
    """What each thread needs besides the arena. On OpenCL that is within the arena, so it is 0."""
    precision: PrecisionRecord | None = None
    ranges: dict[str, Bounds] = field(default_factory=dict)
    """Of its run-time sizes."""
    found_sizes: tuple[str, ...] = ()
    """The last of `ranges`, which depend on data."""
    state_inputs: tuple[Result, ...] = ()
    state_outputs: tuple[Result, ...] = ()
    """The graph's inputs and outputs that lie in the state."""
    state: dict[str, str] = field(default_factory=dict)
    """The graph's."""
    state_tensors: tuple[StateTensor, ...] = ()
    state_bytes: int = 0
    """These two are of the state that all of a library's models share."""


@dataclass(frozen=True, kw_only=True)
class ModelRecord(ModelFacts):
    layers: tuple[LayerRecord, ...]
    kernels: tuple[KernelRecord, ...]
    constant_bytes: int
    file: FileRecord | None = None
    """What the model was read from."""
    conditions: tuple[tuple[StoredDim, str], ...] = ()
    """The plan's, each with its message."""

    # To its caller, a model is a kernel that has none of these.
    strided: ClassVar[tuple[str, ...]] = ()
    weights: ClassVar[None] = None

    @property
    def tensors(self) -> tuple[TensorType, ...]:
        return self.inputs + self.outputs

    @property
    def sizes(self) -> tuple[str, ...]:
        """Their names, in the C interface's order."""
        return tuple(self.ranges)

    @property
    def every_input(self) -> tuple[TensorType, ...]:
        """Its ports', and then those that lie in the state."""
        return self.inputs + tuple(TensorType(x.name, x.shape, x.dtype) for x in self.state_inputs)

    @property
    def every_output(self) -> dict[int, TensorType]:
        """By their numbers among its tensors in the C interface."""
        kept = (TensorType(x.name, x.shape, x.dtype) for x in self.state_outputs)
        first_kept = len(self.tensors) + len(self.state_inputs)
        return dict([*enumerate(self.outputs, len(self.inputs)), *enumerate(kept, first_kept)])

    @property
    def state_written(self) -> list[str]:
        """The name in the state of each of `state_outputs`."""
        written = {result.name for result in self.state_outputs}
        return [name for name, output in self.state.items() if output in written]

    @property
    def given_ranges(self) -> dict[str, tuple[int, int]]:
        return {name: ends for name, ends in self.ranges.items() if name not in self.found_sizes}

    def padded(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """All its sizes, in order. Those that are not given are at their least."""
        return {name: sizes.get(name, low) for name, (low, _) in self.ranges.items()}

    def bounded(self, size: Dim) -> Dim:
        """With its names' bounds, which a manifest stores apart."""
        return replaced(size, {n: Symbolic.named(n, ends) for n, ends in self.ranges.items()})

    def room(self, output: TensorType) -> Dim:
        """The elements that its port must have room for."""
        return room_for(self.bounded(prod(output.shape)), self.found_sizes)

    def at(self, sizes: Mapping[str, int]) -> "ModelRecord":
        """With these sizes in its tensors and layers."""

        def tensors(some: Iterable[TensorType]) -> tuple[TensorType, ...]:
            return tuple(replace(tensor, shape=tensor.resolve(sizes)) for tensor in some)

        def layer(x: LayerRecord) -> LayerRecord:
            work = resolved(x.multiply_adds, sizes), resolved(x.bytes_moved, sizes)
            return LayerRecord(x.name, x.summary, *work, x.result and x.result.at(sizes))

        return replace(
            self,
            inputs=tensors(self.inputs),
            outputs=tensors(self.outputs),
            layers=tuple(map(layer, self.layers)),
            state_inputs=tuple(result.at(sizes) for result in self.state_inputs),
            state_outputs=tuple(result.at(sizes) for result in self.state_outputs),
        )

    def refusal(self, sizes: Mapping[str, int]) -> str | None:
        """Why it cannot take these sizes."""
        return size_refusal(self.ranges, self.conditions, sizes)


def port_of(place: Place) -> int:
    """Where a layer's result lies, as the C interface says it."""
    return {"port": place.port, "arena": ARENA_PORT, "state": STATE_PORT}[place.region]


@dataclass(frozen=True)
class VariantRecord:
    """A library's code for one target."""

    target: StoredTarget
    kernels: tuple[KernelRecord, ...] = ()
    """A spec's. Each model lists those of its layers."""
    models: tuple[ModelRecord, ...] = ()

    @property
    def model(self) -> ModelRecord | None:
        """The first."""
        return self.models[0] if self.models else None

    @property
    def is_plain(self) -> bool:
        """Whether it is one model whose C interface has no entries, run-time sizes or state."""
        return [(m.name, m.ranges, m.state_bytes) for m in self.models] == [(MAIN_ENTRY, {}, 0)]


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True, kw_only=True)
class Manifest(VariantRecord):
    """The baseline variant, which every CPU that runs the library can run, and the rest."""

    name: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
    """The stem of the library's files, and the prefix of its symbols."""
    code_hash: str
    """Of the kernels' code and the version of Tilewright that wrapped it."""
    weights_bytes: int = 0
    """Of NAME.weights, if the constants are not linked in. `code_hash` then leaves them out."""
    further_variants: tuple[VariantRecord, ...] = ()
    """For CPUs with ever more features than the baseline."""
    fingerprint: str = ""
    """The library holds this too, so a manifest that does not describe it is found out."""

    @property
    def variants(self) -> tuple[VariantRecord, ...]:
        return self, *self.further_variants

    def fingerprinted(self) -> Self:
        return replace(self, fingerprint=_fingerprint(_SCHEMA.dump_python(self)))

    def to_json(self) -> bytes:
        head = {"format": FORMAT, "version": VERSION, "fingerprint": ""}
        return json.dumps(head | _SCHEMA.dump_python(self)).encode()


_SCHEMA = TypeAdapter(Manifest)


def _described(document: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in document.items() if key not in _ENVELOPE}


def _fingerprint(document: Mapping[str, Any]) -> str:
    """Of the JSON as it was written, so that it holds however the records have changed since."""
    return sha256(json.dumps(_described(document)).encode()).hexdigest()[:16]


def read_document(folder: Path) -> dict[str, Any]:
    """The JSON of a manifest of any version."""
    path = folder / MANIFEST
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise Error(f"{folder} is not a built library: {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise Error(f"{path} is damaged: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise Error(f"{path} is not the manifest of a Tilewright library")
    return document


def read_manifest(folder: Path) -> Manifest:
    document = read_document(folder)
    if (version := document.get("version")) not in (1, VERSION):
        raise Error(
            f"{folder / MANIFEST} has version {version!r}; "
            f"accepted: 1 or {VERSION}. Build the library again"
        )
    try:
        if (fingerprint := _fingerprint(document)) == document["fingerprint"]:
            fields = from_version_1(document) if version == 1 else _described(document)
            return _SCHEMA.validate_python(fields | {"fingerprint": fingerprint})
        reason = "it has changed since it was written"
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        reason = repr(error)
    raise Error(f"{folder / MANIFEST} is damaged: {reason}. Build the library again")


def list_files(folder: Path, hashes: Mapping[str, str]) -> None:
    """Completes a manifest, so that the next build knows which files are its own to replace."""
    document = read_document(folder) | {"files": dict(sorted(hashes.items()))}
    (folder / MANIFEST).write_bytes(json.dumps(document, indent=1).encode() + b"\n")


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def require_intact(folder: Path, name: str) -> None:
    """Refuses a file that is not as it was built. A damaged one can crash a loader or a linker."""
    hashes, path = read_document(folder).get("files"), folder / name
    try:
        digest = file_hash(path)
    except OSError as error:
        raise Error(f"cannot load {path}: {error.strerror}") from None
    if not isinstance(hashes, dict) or hashes.get(name) != digest:
        raise Error(
            f"{path} is damaged, or not from the same build as its manifest; build it again"
        )


def linkables(folder: Path, name: str) -> list[str]:
    """Within a library's folder: the header, any wrappers that are left to the application to
    compile, and the static library."""
    platform, listed = read_manifest(folder).target.platform, read_document(folder).get("files")
    header, kernels = f"include/{name}.h", f"lib/{platform.kernel_library(name)}"
    if isinstance(listed, dict) and kernels in listed:
        sources = f"src/{name}.c", f"src/{name}_threads.c"
        return [header, *(source for source in sources if source in listed), kernels]
    return [header, f"lib/{platform.static_library(name)}"]


def shared_library(manifest: Manifest) -> str:
    return f"lib/{manifest.target.platform.shared_library(manifest.name)}"


def copy_linkables(folder: Path, name: str, destination: Path) -> list[Path]:
    """Copies the manifest and the `linkables`, and returns those."""
    paths = linkables(folder, name)
    for path in paths:
        require_intact(folder, path)
    try:
        for path in MANIFEST, *paths:
            (destination / path).parent.mkdir(exist_ok=True)
            shutil.copyfile(folder / path, destination / path)
    except OSError as error:
        raise Error(f"cannot load {error.filename}: {error.strerror}") from None
    return [destination / path for path in paths]
