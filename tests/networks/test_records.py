"""What tuning finds for a model's kernels is what its layers are built with."""

import random

import numpy as np
from support.networks import Maker, assert_close, build_graph, outputs, sample

import tilewright
from tilewright.cli import explaining
from tilewright.ir import Module
from tilewright.ir.node import viewed_table
from tilewright.options import ModelOptions
from tilewright.pipeline import tunable_nodes
from tilewright.schedules import Space
from tilewright.targets import resolve_target
from tilewright.tuning.records import Trial, target_key


def test_fused_and_strided_layers_take_their_records(tmp_path, capsys, monkeypatch):
    m, target, records = Maker(), resolve_target("host"), tmp_path / "net.tuning.jsonl"
    x = m.input(1, 5, 5, 4)
    y = m.binary("add", m.op("conv2d", x, filters=4, kernel=1), x)
    y = m.op("concat", m.op("pool2d", y, kernel=3, padding=1), y, axis=3)
    network = m.network(m.op("pad", y, padding=[[0, 0], [1, 1], [0, 0], [0, 0]], value=-np.inf))
    winners = []
    for node in tunable_nodes(Module.of_graph("net", network), target):
        space = Space(node, target)
        facts = {"format": 1, "time": 0, "device": "board", "pinned": {}, "sizes": {}}
        facts |= {"kernel": viewed_table(node), "target": target_key(target)}
        facts |= {"schedule_version": space.version, "config": space.sample(random.Random(0))}
        winners.append(Trial(**facts, stage="winner", status="ok", seconds=1.0))
    records.write_text("".join(f"{winner.line()}\n" for winner in winners))

    run = tilewright.load(build_graph(network, target, tmp_path / "net", records))["run"]
    assert [(k.origin, k.config) for k in run.record.kernels] == [
        ("tuned", winner.config) for winner in winners
    ]
    assert_close([run(*sample(network))], outputs(network, sample(network)))

    monkeypatch.setattr(explaining, "read_module", lambda *_: Module.of_graph("net", network))
    explaining.run(tmp_path / "net.onnx", "host", None, records, (), True, ModelOptions())
    assert "part of 0+800 -> part of 0+800" in capsys.readouterr().out
