"""A small model that is worth two threads, and a C program that runs it on any system."""

import numpy as np
from support.cprograms import PROGRAMS
from support.networks import Maker, assert_close, outputs, sample

PROGRAM = PROGRAMS / "shipped.c"


def network(seed=0):
    m = Maker(seed)
    y = m.op("conv2d", m.input(1, 13, 11, 8), filters=24, kernel=3, padding="same")
    return m.network(m.op("softmax", m.unary("tanh", y)))


def check_run(run, folder, graph=None):
    """`run` takes the program's two files. Returns what it prints."""
    graph = graph or network()
    (x,) = sample(graph)
    x.tofile(folder / "x.bin")
    printed = run("x.bin", "y.bin")
    (wanted,) = outputs(graph, [x])
    assert_close([np.fromfile(folder / "y.bin", np.float32).reshape(wanted.shape)], [wanted], 1e-4)
    return printed.decode().split()
