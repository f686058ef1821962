"""sd-replica-check --stress, and hangs."""

import pytest
from gpus import devices, double, environment
from support import run

PRECISIONS = ["float64", "float32", "tf32", "bfloat16", "float16", "float8", "int8"]
SMALL = 48_000_000  # the double's memory is the host's, and a sweep takes most of it
machines = pytest.mark.parametrize("machine", ["cpu", "double", "real"])


def stress(*args, env, status=0, seconds="0.001"):
    return run(
        "sd-replica-check", "--stress", seconds, "--steps", "1", *args, env=env, status=status
    )


def stress_on(machine, *args, **options):
    env = environment(machine) | {"DOUBLE_MEMORY": str(2 * SMALL)}
    return stress("--devices", devices(machine, 2), "--json", *args, env=env, **options).json


def failed_parts(report):
    rows = enumerate(report["stress"])
    return [(replica, part) for replica, row in rows for part in row if row[part]["fault"]]


@machines
def test_healthy_devices_pass(machine):
    report = stress_on(machine)
    assert report["equal"] and report["complete"] and failed_parts(report) == []
    for row in report["stress"]:
        untested = {part for part in PRECISIONS if not row[part]["products"]}
        assert untested <= ({"tf32", "bfloat16", "float8"} if machine == "real" else set())
        assert row["memory"]["bytes"] > (SMALL if machine != "cpu" else 1e7)


@machines
def test_injected_faults_are_found(machine):
    report = stress_on(machine, "--inject", "compute:1", "--inject", "memory:0", status=1)
    compute, memory = report["faults"]
    assert [compute[name] for name in ("replica", "phase", "precision")] == [1, "stress", "float64"]
    assert "missed the exact result" in compute["detail"] and "column 0 " in compute["detail"]
    assert (memory["replica"], memory["kind"]) == (0, "memory") and "byte 0 " in memory["detail"]
    tested = [part for part in PRECISIONS if report["stress"][1][part]["products"]]
    assert failed_parts(report) == [(0, "memory"), *((1, part) for part in tested)]


@pytest.mark.parametrize("precision", PRECISIONS)
def test_one_wrong_element_is_found_by_one_card_alone(precision):
    env = double(memory=SMALL, flaky="1:1", precision=precision)
    report = stress("--devices", "cpu,cuda:1", "--json", "--seed", "9", env=env, status=1).json
    [fault] = report["faults"]
    assert (fault["device"], fault["precision"], fault["seed"]) == ("cuda:1", precision, 9)
    assert fault["certain"] and "row 77, column 5" in fault["detail"]
    assert failed_parts(report) == [(1, precision)]


def test_a_fault_that_comes_late_names_its_seed():
    """A cycle has at most six products of one precision at first, and at least three."""
    env = double(gpus=1, memory=SMALL, flaky="0:7")
    stress("--devices", "cpu,cuda:0", env=env)
    report = stress("--devices", "cpu,cuda:0", "--repeat", "3", "--json", env=env, status=1).json
    [fault] = report["faults"]
    assert fault["round"] > 1 and fault["seed"] == fault["round"] - 1 and fault["rounds"] == 1


def test_a_card_that_always_rounds_wrongly_is_outvoted():
    out = stress(env=double(memory=SMALL, biased=0, precision="float16"), status=1).out
    words = " ".join(out.split())
    assert "compute fault on replica 0 (cuda:0" in words and out.count("FAULT") == 2
    assert "float16 product, first in rows 96 to 103, differs" in words and "--seed 0" in words
    assert max(map(len, out.splitlines())) <= 80


def test_an_older_card_lacks_float8_and_may_round_differently():
    report = stress("--json", env=double(memory=SMALL, unlike=1)).json
    assert [row["float8"]["products"] > 0 for row in report["stress"]] == [True, False, True]


def test_a_stuck_bit_is_found():
    env = double(gpus=2, memory=8 * SMALL // 5, stuck_bit=1)
    faults = stress("--json", env=env, status=1).json["faults"]
    [fault] = [fault for fault in faults if fault["kind"] == "memory"]
    assert fault["replica"] == 1 and "wrong in 1 of" in fault["detail"]


def hang(*args, status=1, **scene):
    env = double(memory=SMALL, **scene)
    return run("sd-replica-check", "--timeout", "0.3", *args, env=env, status=status)


def test_a_copy_that_hangs_names_its_pair():
    report = hang("--json", hang_link="0>2").json
    [fault] = report["faults"]
    assert (fault["kind"], fault["phase"], report["complete"]) == ("hang", "copies", False)
    assert "replica 0 (cuda:0) to replica 2 (cuda:2)" in fault["detail"]
    assert "IOMMU" in fault["advice"] and report["copies"][0] == [None, "direct", "fault"]


@pytest.mark.parametrize(
    "work, phase, args",
    [
        (1, "copies", []),
        (60, "probe", []),
        (130, "backward", []),
        (150, "stress", ["--stress", "1"]),
    ],
)
def test_a_gpu_that_hangs_is_the_only_fault(work, phase, args):
    faults = hang("--json", *args, hang=f"1:{work}").json["faults"]
    assert [(f["kind"], f["device"], f["phase"]) for f in faults] == [("hang", "cuda:1", phase)]


def test_a_hang_is_told_in_words_and_keeps_earlier_faults():
    out = hang(hang="2:200", zero="0>1").out
    assert "a copy fault on replica 1" in out and "a hang on replica 2 (cuda:2" in out
    assert "later phases were not tested" in out and "Training:" not in out


def test_a_driver_that_never_returns_ends_the_check_too():
    assert "has not returned" in hang("--json", stall="1:2", status=2).json["error"]["message"]
