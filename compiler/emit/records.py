"""Describes a library's variants for its manifest."""

from collections.abc import Mapping, Sequence
from dataclasses import fields

from tilewright.artifact.manifest import (
    FileRecord,
    KernelRecord,
    LayerRecord,
    Manifest,
    ModelFacts,
    ModelRecord,
    VariantRecord,
    WindowRecord,
)
from tilewright.emit.variant import Contents, Variant
from tilewright.ir.kernel import Kernel
from tilewright.planning.plan import Plan


def make_manifest(
    name: str, contents: Contents, variants: Sequence[Variant], files: Mapping[str, FileRecord]
) -> Manifest:
    baseline, *further = (_variant(variant, files) for variant in variants)
    return Manifest(
        **vars(baseline),
        name=name,
        code_hash=contents.code_hash,
        weights_bytes=contents.weights_bytes,
        further_variants=tuple(further),
    ).fingerprinted()


def _variant(variant: Variant, files: Mapping[str, FileRecord]) -> VariantRecord:
    models = tuple(
        _model(plan, variant.kernels_of(plan), files.get(plan.name)) for plan in variant.plans
    )
    kernels = () if models else tuple(map(_kernel, variant.kernels))
    return VariantRecord(variant.target, kernels, models)


def _model(plan: Plan, kernels: Sequence[Kernel], file: FileRecord | None) -> ModelRecord:
    return ModelRecord(
        **{field.name: getattr(plan, field.name) for field in fields(ModelFacts)},
        layers=tuple(
            LayerRecord(x.name, x.summary, x.multiply_adds, x.bytes_moved, x.result)
            for x in plan.layers
        ),
        kernels=tuple(map(_kernel, kernels)),
        constant_bytes=len(plan.constants),
        file=file,
        conditions=tuple((need.condition, need.message) for need in plan.conditions),
    )


def _kernel(kernel: Kernel) -> KernelRecord:
    operator = kernel.node.operator
    return KernelRecord(
        name=kernel.node.name,
        op=operator.op,
        keys=operator.given_keys(),
        strided=tuple(sorted(kernel.node.strided)),
        config=kernel.config,
        origin=kernel.origin,
        note=kernel.note,
        sizes=operator.size_names(),
        tensors=operator.tensors(),
        weights=operator.weights,
        window=tuple(WindowRecord(a.name, str(a.extent), a.step) for a in kernel.compiled.window),
        output_count=len(operator.outputs()),
    )
