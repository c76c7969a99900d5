"""A model's names stay text on their way through C, ssh and the report."""

import html
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

NAME = "$(touch made) `touch made`; 'a' \"b\" <script>é */ \\\n{{ 7 }}"


@pytest.mark.slow
def test_in_every_command(cli, boards, tmp_path):
    ports = [helper.make_tensor_value_info(NAME + end, 1, [4, 4]) for end in ("", "!")]
    weights = numpy_helper.from_array(np.eye(4, dtype="f"), "w")
    node = helper.make_node("MatMul", [NAME, "w"], [NAME + "!"], NAME)
    graph = helper.make_graph([node], NAME, ports[:1], ports[1:], [weights])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)
    onnx.save(model, file := f"{NAME.replace('/', '')}.onnx")

    cli("tune", file, "--trials", 2, "--device", "ssh://one")
    cli("build", file, "-o", folder := Path(file).stem)
    for command in "verify", "bench":
        cli(command, folder, "--device", "ssh://one")
    cli("report", file, "-o", "page.html")
    page = Path("page.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert folder in html.unescape(page)
    assert not [*tmp_path.rglob("made"), *Path.home().glob("made")]
