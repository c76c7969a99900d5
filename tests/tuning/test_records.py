import multiprocessing
import random
from dataclasses import replace

import pytest

from tilewright import Error
from tilewright.frontends.spec import node_table
from tilewright.graph import Node
from tilewright.ops import Gemm
from tilewright.schedules import Space
from tilewright.targets import resolve_target
from tilewright.tuning.choose import choose_config
from tilewright.tuning.records import Trial, append_trials, read_records
from tilewright.tuning.search import identity, propose

NODE = Node("g", Gemm(m=64, n=64, k=64))
TARGET = resolve_target("aarch64")
SPACE = Space(NODE, TARGET)
DEFAULT, TUNED = propose(SPACE, {}, [], 2, random.Random(0))


def trial(**changes):
    keys = {
        "format": 1,
        "kernel": node_table(NODE),
        "target": "aarch64",
        "device": "board",
        "schedule_version": SPACE.version,
        "pinned": {},
        "stage": "winner",
        "config": TUNED,
        "sizes": {},
        "status": "ok",
        "seconds": 1e-5,
    }
    return Trial(**keys | changes)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "records.jsonl"


def test_the_latest_winner_is_used_whatever_the_kernels_name(path):
    append_trials(path, [trial(config=DEFAULT, device="old", seconds=1e-9), trial()])
    choice = choose_config(replace(NODE, name="other"), TARGET, path)
    assert (choice.config, choice.origin, choice.note) == (TUNED, "tuned", "on board")


@pytest.mark.parametrize(
    ("changes", "note"),
    [
        ([{"schedule_version": SPACE.version - 1}], "stale"),
        ([{"target": "opencl"}], "records are for opencl"),
        ([{"kernel": node_table(NODE) | {"k": 65}}], "no records"),
        ([{"stage": "search"}], "did not finish"),
        ([{"pinned": {"schedule": TUNED["schedule"]}}], "other pinned keys"),
        ([{"config": TUNED | {"m0": 999}}], "invalid"),
        ([{"config": {"schedule": TUNED["schedule"]}}], "invalid"),
        ([{}, {"stage": "search", "status": "wrong", "device": "phone"}], "wrong on phone"),
        ([{"stage": "search", "status": "crashed", "config": DEFAULT}], "beware"),
    ],
)
def test_records_that_cannot_be_used_are_explained(path, changes, note):
    append_trials(path, [trial(**each) for each in changes])
    choice = choose_config(NODE, TARGET, path)
    assert (choice.config, choice.origin) == (DEFAULT, "default")
    assert note in choice.note


def test_pinned_keys_beat_records(path):
    append_trials(path, [trial()])
    choice = choose_config(replace(NODE, pinned=DEFAULT), TARGET, path)
    assert (choice.config, choice.origin) == (DEFAULT, "pinned")


def test_a_line_torn_anywhere_loses_only_itself(path):
    line = trial(stage="search").model_dump_json().encode()
    for cut in range(1, len(line), 7):
        path.write_bytes(line[:cut])
        assert read_records(path).unreadable == (1,)
        append_trials(path, [trial()])
        choice = choose_config(NODE, TARGET, path)
        assert choice.config == TUNED
        assert "1 unreadable" in choice.note


def test_bom_and_crlf_change_nothing(path):
    path.write_text(f"\ufeff{trial().model_dump_json()}\r\n\r\n", newline="")
    assert choose_config(NODE, TARGET, path).note == "on board"


def test_damaged_records_never_give_an_invalid_config(path):
    rng, line, origins = random.Random(0), trial().model_dump_json().encode(), set()
    for _ in range(200):
        at = rng.randrange(len(line))
        damage = rng.choice([b"", b"7", b"-", b"null", b"\xff", b"[]"])
        good = trial(stage="search").model_dump_json().encode()
        path.write_bytes(b"\n".join([good, line[:at] + damage + line[at + 1 :]]))
        choice = choose_config(NODE, TARGET, path)
        assert SPACE.complete(choice.config) == choice.config
        origins.add(choice.origin)
    assert origins == {"tuned", "default"}


def test_missing_and_foreign_files_are_refused(path):
    with pytest.raises(Error, match="cannot read the tuning records"):
        read_records(path)
    path.write_text("[kernels.fc]\n")
    with pytest.raises(Error, match="not a file of tuning records"):
        read_records(path)


def test_writers_at_once_lose_nothing(path):
    def write():
        for _ in range(10):
            append_trials(path, [trial(message="x" * 9000)] * 3)

    writers = [multiprocessing.get_context("fork").Process(target=write) for _ in range(3)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    records = read_records(path)
    assert (len(records.trials(NODE, TARGET)), records.unreadable) == (90, ())


@pytest.mark.parametrize("target", ["aarch64", "opencl"])
def test_proposals_start_at_the_default_are_new_and_keep_pinned_keys(target):
    space, rng = Space(NODE, resolve_target(target)), random.Random(0)
    pinned = {"m0": space.default()["m0"]}
    first = propose(space, pinned, [], 8, rng)
    second = propose(space, pinned, [(c, rng.random()) for c in first], 8, rng)
    assert first[0] == space.complete(pinned)
    assert len({identity(space, config) for config in first + second}) == 16
    assert all(c["m0"] == pinned["m0"] and not space.refusal(c) for c in first + second)
