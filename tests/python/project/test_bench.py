"""The benchmark measures the work that it names, and judges it rightly. Nothing here is timed."""

import subprocess
from xml.etree import ElementTree

import chart
import inputs
import measure
import model_folders
import peers
import pytest
import results
import tables
import torch
from measure import Figures
from rows import ROWS
from support import SANITIZED, run

SMALL = inputs.INPUTS["small"]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    made = measure.Workspace(tmp_path_factory.mktemp("bench"), SMALL)
    roles = frozenset(inputs.FILES) - {"ranks128", "ranks512", *model_folders.WRITERS}
    made.provide(roles, room_for_output=True)
    llama = inputs.Input("llama", "", model_folders.llama(2, 48, 64, 100))
    for role in model_folders.WRITERS:
        inputs.write(llama, role, made.path(role))
    # Hundreds of ranks take too long to write, and differ only in their number.
    for role in "ranks128", "ranks512":
        made.path(role).symlink_to("rows")
    return made


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_each_of_our_commands_runs_and_leaves_the_input_as_it_was(workspace, row):
    if SANITIZED and row.name.startswith("python"):
        pytest.skip("Python would have to preload the sanitizer")
    before = workspace.path("model").read_bytes()
    try:
        figures = workspace.measure([row.ours], warm=False, repeats=1 + (row.name == "in-place"))[
            row.ours
        ]
    except measure.Skipped as reason:
        pytest.skip(str(reason))
    assert figures.seconds > 0 and figures.peak_memory > 1e6
    assert workspace.path("model").read_bytes() == before


def test_every_value_of_the_drifted_file_differs(workspace):
    a, b = (workspace.path(role) for role in ("model", "drifted"))
    exact = run("sd-diff", a, b, "--json", status=1).json["differences"]
    assert sum(difference["count"] for difference in exact) == SMALL.size // 4
    loose = run("sd-diff", a, b, "--json", "--rtol", "1e-5", "--atol", "1e-8", status=1).json
    others = torch.load(b)
    far = {key: int((~torch.isclose(t, others[key])).sum()) for key, t in torch.load(a).items()}
    counts = {difference["path"][0]: difference["count"] for difference in loose["differences"]}
    assert counts == pytest.approx(far, rel=0.01, abs=1)
    assert 0.3 < sum(far.values()) / (SMALL.size // 4) < 0.7


@pytest.mark.parametrize("role", ["rows", "columns", "zero", "dcp"])
def test_each_folder_of_ranks_holds_the_model(workspace, role):
    selection = {"zero": ["--select", "module"], "dcp": ["--select", "model"]}.get(role, [])
    run("sd-diff", workspace.path(role), workspace.path("model"), *selection)


def test_all_readers_find_the_same_sum(workspace, capsys):
    peers.JOBS["sum"](workspace.path("model"))
    peers.JOBS["sum-safetensors"](workspace.path("safetensors"))
    ours = subprocess.check_output([*measure.program("read_all"), workspace.path("model")])
    theirs = [float(word) for word in capsys.readouterr().out.split()]
    assert theirs == pytest.approx([float(ours)] * 2, rel=1e-4)


def test_the_bare_mapping_reads_every_byte(tmp_path):
    """Long enough for several runs and for a drop of pages."""
    values = torch.ones(7_000_003)
    values[-1] = 1000
    values.numpy().tofile(tmp_path / "ones")
    total = subprocess.check_output([*measure.program("read_all"), "--bare", tmp_path / "ones"])
    assert float(total) == pytest.approx(values.sum().item(), abs=10)


def result(row, ours, memory=5e6, space=0, **theirs):
    figures = {"libstatedict": Figures(ours, None, memory, space)}
    figures.update({label: Figures(*times, 3e9, 0) for label, times in theirs.items()})
    return results.Result(row, "2gb", "warm", 3, figures)


@pytest.mark.parametrize(
    ("measured", "misses"),
    [
        (result("strip", 1.19, cp=(1, None), PyTorch=(0.5, 0.1)), False),
        (result("strip", 1.21, cp=(1, None)), True),
        (result("strip", 1, memory=65e6, cp=(1, None)), True),
        (result("in-place", 0.05, PyTorch=(6, 3)), False),
        (result("in-place", 0.07, PyTorch=(6, 3)), True),
        (result("clone", 0.01, space=1e7, PyTorch=(6, 3)), False),
        (result("clone", 0.01, space=3e7, PyTorch=(6, 3)), True),
        (result("read", 0.2, load_file=(3, 0.3)), False),
        (result("read", 0.4, load_file=(3, 0.3)), True),
    ],
)
def test_goals(measured, misses):
    assert measured.misses == misses
    assert ("MISSED" in tables.plain(measured)) == misses
    assert ("MISSED" in tables.markdown([measured])) == misses


def test_reports(tmp_path):
    skipped = results.Result("clone", "2gb", "warm", 3, skipped="no root")
    measured = [result("strip", 1.1, cp=(1, None), PyTorch=(6, 3)), skipped]
    results.store(measured, tmp_path / "bench.json")
    assert results.fetch(tmp_path / "bench.json") == measured
    assert "skipped: no root" in tables.plain(skipped)
    lines = [line for line in tables.markdown(measured).splitlines() if line.startswith("|")]
    assert len(lines) == 5 and len({line.count("|") for line in lines}) == 1
    texts = [node.text for node in ElementTree.fromstring(chart.svg(measured))]
    assert {"1.10 s", "1.00 s", "6.00 s"} <= set(texts)
