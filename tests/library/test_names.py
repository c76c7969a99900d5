"""Users' names stay text, or are refused."""

import re
from dataclasses import replace
from hashlib import sha256

import pytest
from support import handmade
from support.cprograms import STRICT, run

import tilewright
from tilewright.emit.names import kernel_identifiers, library_identifier, member_fields, size_fields
from tilewright.targets import resolve_target

AWKWARD = ['a "b" \\', "*/ c /*", "d\ne??/", "../../f", "int", "größe", "9", "${g};`h`", "split"]


@pytest.mark.parametrize("target", ["host", "opencl"])
def test_awkward_names_stay_text(tmp_path, target):
    name, resolved = '../my "net" */', resolve_target(target)
    shared = handmade.entry(name, resolved)
    entries = [replace(shared, node=replace(shared.node, name=kernel)) for kernel in AWKWARD]
    library = handmade.build(tmp_path / "a b;$(c)/out", target, name, entries)
    assert [path.name for path in tmp_path.iterdir()] == ["a b;$(c)"]
    assert list(tilewright.load(library)) == AWKWARD

    program = tmp_path / "names.c"
    program.write_text(
        '#include <stdio.h>\n#include "my_net.h"\nint main(void) {'
        '  for (int i = 0; my_net_kernel_at(i); i++) printf("%s|", my_net_kernel_at(i)->name); }\n'
    )
    inputs = [
        "-I",
        library / "include",
        program,
        library / "src/my_net.c",
        library / "lib/libmy_net.a",
    ]
    run("gcc", "-std=c99", *STRICT, "-O0", *inputs, "-o", tmp_path / "names")
    assert run(tmp_path / "names").decode().split("|")[:-1] == AWKWARD


def test_kernels_that_differ_only_in_punctuation_are_refused():
    with pytest.raises(tilewright.Error, match=r"'a-b' and 'a\.b' would both be a_b"):
        kernel_identifiers(["a-b", "c", "a.b"])


def test_names_that_c_cannot_spell_get_a_hash():
    names = ["模型", "网络", "---", "+++", "\udcff", "a" * 201, "a" * 202, "9" * 201]
    identifiers = list(map(library_identifier, names))
    assert len(set(identifiers)) == len(names)
    assert all(re.fullmatch(r"(tw_)?([a9]{48}_)?[0-9a-f]{8}", name) for name in identifiers)
    assert all(name[0].isalpha() for name in identifiers)
    assert identifiers[0] == "tw_" + sha256("模型".encode()).hexdigest()[:8]
    assert library_identifier("が") == library_identifier("か\u3099")


def test_names_with_ascii_words_need_no_hash():
    names = ["模型v2", "模型1", "größe", "int", "a" * 200]
    assert list(map(library_identifier, names)) == ["v2", "tw_1", "gr_e", "int", "a" * 200]
    plain, *hashed, other = kernel_identifiers(["1", "卷积1", "池化1", "卷积2"])
    assert (plain, other) == ("1", "2")
    assert [len(name) for name in set(hashed)] == [len("1_12345678")] * 2


def test_a_library_shadows_no_system_header():
    names = ["math", "CL", "3d", "x", "my-model.v2"]
    wanted = ["tw_math", "tw_CL", "tw_3d", "tw_x", "my_model_v2"]
    assert list(map(library_identifier, names)) == wanted


def test_sizes_get_free_member_names():
    assert size_fields(["b", "b_", "new", "rows"], {"b"}) == ["b__", "b_", "new_", "rows"]


def test_ports_get_distinct_member_names():
    inputs = ["x", "X", "x_2", "int", "473", "模型", "Arena", "st_mtime", "a" * 47 + ":b"]
    assert member_fields("net", {"input": inputs, "output": ["x", "", "net.half", "NULL"]}) == [
        *("x", "x_3", "x_2", "input_int", "input_473", "input", "input_arena", "input_st_mtime"),
        *("a" * 47, "x_4", "output", "output_net_half", "null"),
    ]
