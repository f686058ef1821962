"""sd-replica-check: PyTorch replays its runs, and each fault is blamed on its cause alone."""

import subprocess
import sys

import pytest
import replay
import torch
from gpus import devices, double, environment
from support import FIXTURES, listing, run, save

machines = pytest.mark.parametrize("machine", ["cpu", "double", "real"])
modes = pytest.mark.parametrize("mode", ["dp", "ddp"])


def check(*args, **options):
    return run("sd-replica-check", *args, **options)


def check_on(machine, count, *args, **options):
    return check("--devices", devices(machine, count), *args, env=environment(machine), **options)


def blamed(report):
    assert report["equal"] == (not report["faults"])
    return [(fault["kind"], fault["replica"]) for fault in report["faults"]]


def words(result):
    return " ".join((result.out + result.err).split())


@machines
@modes
@pytest.mark.parametrize("count", [2, 3])
def test_pytorch_replays_the_dump(machine, mode, count, tmp_path):
    report = check_on(machine, count, "--mode", mode, "--dump", tmp_path, "--json").json
    assert blamed(report) == []
    assert report["devices"] == devices(machine, count).split(",")
    replay.assert_replays(tmp_path, mode, count)
    batches = replay.load(tmp_path / "batches.pt")
    assert batches["x"].shape == (5, 32 * count, 64) and batches["y"].dtype == torch.int64
    last = tmp_path / f"replica{count - 1}.pt"
    assert replay.load(last)["step"] == 5 and replay.load(last)["training"] is True
    assert {tensor["device"] for tensor in listing(last)} == {report["devices"][-1]}
    diff = run("sd-diff", tmp_path / "replica0.pt", last, "--json", status=int(mode == "ddp")).json
    assert {difference["path"][-1] for difference in diff["differences"]} == (
        {"module.1.running_mean", "module.1.running_var"} if mode == "ddp" else set()
    )


def test_two_gloo_ranks_give_the_dumped_replicas(tmp_path):
    dump = tmp_path / "dump"
    check_on("cpu", 2, "--mode", "ddp", "--seed", "7", "--steps", "8", "--dump", dump)
    ranks = [
        subprocess.Popen([sys.executable, replay.__file__, dump, tmp_path, rank]) for rank in "01"
    ]
    try:
        assert [rank.wait(timeout=300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    for rank in "01":
        replay.assert_close(
            replay.load(dump / f"replica{rank}.pt"), replay.load(tmp_path / f"rank{rank}.pt")
        )


@modes
def test_frozen_parameters_are_dumped_without_gradients(mode, tmp_path):
    freeze = ["--freeze", "0.*", "--freeze", "module.1.bias"]
    check_on("cpu", 2, "--mode", mode, *freeze, "--dump", tmp_path)
    replay.assert_replays(tmp_path, mode, 2, frozen=("0.weight", "0.bias", "1.bias"))
    dumped = replay.load(tmp_path / "replica1.pt")["state_dict"]["module.0.weight"]
    assert torch.equal(dumped, replay.load(tmp_path / "initial.pt")["0.weight"])


@machines
def test_the_seed_decides_all(machine, tmp_path):
    for name, seed in [("a", "1"), ("b", "1"), ("c", "2")]:
        check_on(machine, 2, "--seed", seed, "--dump", tmp_path / "new" / name)
    a, b, c = ((tmp_path / "new" / name / "replica1.pt").read_bytes() for name in "abc")
    assert a == b != c


@modes
def test_a_long_run_learns_and_raises_no_false_alarm(mode):
    report = check_on("cpu", 2, "--mode", mode, "--steps", "300", "--json").json
    assert report["loss"]["last"] < report["loss"]["first"] / 2


@modes
def test_the_table_says_what_each_mode_shares(mode):
    phases = check_on("cpu", 2, "--mode", mode, "--json").json["phases"]
    same, own = "equal", "expected"
    assert [list(row.values()) for row in phases.values()] == {
        "dp": [[same] * 4 + [own], [same, None, own, own, own], [same] + [own] * 4, [None] * 5],
        "ddp": [[same] * 5, [None, None, own, same, same], [same] + [own] * 4, [same] * 5],
    }[mode]


@pytest.mark.parametrize("kind", ["copy", "compute", "sync"])
@modes
@pytest.mark.parametrize(
    "machine, count, replica",
    [("cpu", 2, 0), ("cpu", 2, 1), ("cpu", 3, 0), ("cpu", 3, 2), ("double", 3, 1), ("real", 2, 1)],
)
def test_an_injected_fault_is_blamed_on_its_replica(kind, mode, machine, count, replica):
    inject = ["--inject", f"{kind}:{replica}", "--weights", FIXTURES / "prefix/plain.pt"]
    report = check_on(machine, count, "--mode", mode, *inject, "--json", status=1).json
    assert blamed(report) == [(kind, replica)]


@pytest.mark.parametrize("kind", ["copy", "compute", "sync"])
@modes
def test_an_injected_fault_spoils_the_training(kind, mode, tmp_path):
    check_on("cpu", 2, "--mode", mode, "--inject", f"{kind}:1", "--dump", tmp_path, status=1)
    with pytest.raises(AssertionError, match="not close"):
        replay.assert_replays(tmp_path, mode, 2)


@modes
def test_several_faults_are_listed_earliest_first(mode):
    faults = ["sync:3", "sync:0", "compute:2", "copy:1"]
    inject = [word for fault in faults for word in ("--inject", fault)]
    report = check_on("cpu", 4, "--mode", mode, *inject, "--json", status=1).json
    assert blamed(report) == [("copy", 1), ("compute", 2), ("sync", 0), ("sync", 3)]


@pytest.mark.parametrize(
    "scene, culprits, detail",
    [
        ({"drop": "0>2"}, [2], "nothing arrived"),
        ({"zero": "*>1"}, [1], "delivered zeros"),
        ({"drop": "2>*"}, [2], "from replica 2"),
        ({"zero": "0>*,*>0"}, [0], "delivered zeros"),
        ({"zero": "*>*"}, [0, 1, 2], "delivered zeros"),
        ({"drop_uploads": 1}, [1], "from the host"),
    ],
)
@modes
def test_lost_copies_are_blamed_on_the_gpu_they_have_in_common(scene, culprits, detail, mode):
    report = check("--mode", mode, "--json", env=double(**scene), status=1).json
    assert blamed(report) == [("copy", culprit) for culprit in culprits]
    assert detail in report["faults"][0]["detail"]
    assert ("IOMMU" in report["faults"][0]["advice"]) == ("drop_uploads" not in scene)


def test_the_matrix_shows_each_ordered_pair():
    copies = check("--json", env=double(drop="0>2"), status=1).json["copies"]
    ok = "direct"
    assert copies == [[None, ok, "fault"], [ok, None, ok], [ok, ok, None]]
    staged = check("--json", env=double(gpus=2, no_peers=1, drop="*>*")).json["copies"]
    assert staged == [[None, "staged"], ["staged", None]]


@pytest.mark.parametrize("gpu", [0, 2])
def test_a_gpu_that_is_off_in_the_last_bits_is_outvoted(gpu):
    report = check("--json", env=double(skew=gpu), status=1).json
    assert blamed(report) == [("compute", gpu)] and report["faults"][0]["certain"]


def test_a_tie_is_not_called_certain():
    assert "probably on replica" in check(env=double(gpus=2, skew=1), status=1).out


def test_unlike_devices_may_round_differently():
    result = check("--devices", "cuda:0,cpu,cuda:1,cuda:2", env=double(unlike=1))
    assert "3 GPUs and the CPU" in words(result) and "only between like devices" in words(result)


@pytest.mark.parametrize("product, phase", [(73, "forward"), (80, "backward")])
def test_repeat_catches_a_single_glitch(product, phase, tmp_path):
    """The probe and each step take ten products, so these are in the first step of round 2."""
    env = double(gpus=2, glitch=f"1:{product}")
    check(env=env)
    report = check("--repeat", "3", "--json", env=env, status=1).json
    assert blamed(report) == [("compute", 1)]
    fault = report["faults"][0]
    assert (fault["round"], fault["rounds"], fault["step"], fault["phase"]) == (2, 1, 1, phase)


@machines
def test_weights_of_any_kind_pass(machine, tmp_path):
    torch.manual_seed(0)
    weights = {
        "large": torch.randn(4100, 1030).bfloat16(),
        "strided": torch.randn(70000, 3).double().t(),
        "convolution": torch.randn(8, 3, 3, 3).half(),
        "wild": torch.tensor([[float("nan"), 1], [float("inf"), 1], [3e38, 3e38], [1e-44, 0]]),
        "integers": torch.arange(6).view(2, 3),
        "empty": torch.empty(0, 3),
        "meta": torch.empty(3, 3, device="meta"),
    }
    report = check_on(machine, 2, "--weights", save(weights, tmp_path / "w.pt"), "--json").json
    size = sum(tensor.nbytes for tensor in weights.values() if not tensor.is_meta)
    assert report["weights"] == {"tensors": 5, "bytes": size, "matrices": 4}


def test_a_wrong_product_with_the_weights_names_the_tensor(tmp_path):
    file = save({"odd\nkey": torch.ones(4, 4)}, tmp_path / "w.pt")
    report = check("--weights", file, "--json", env=double(glitch="2:11"), status=1).json
    assert blamed(report) == [("compute", 2)] and report["faults"][0]["phase"] == "weights"
    assert "odd\\nkey" in report["faults"][0]["detail"]


def test_the_default_is_all_visible_gpus_or_two_replicas_on_one():
    report = check("--json", env=double(visible="2,0")).json
    assert [replica["bus"] for replica in report["replicas"]] == ["0000:12:00.0", "0000:10:00.0"]
    result = check(env=double(gpus=1))
    assert "2 replicas on 1 GPU" in words(result)
    assert "Copies between GPUs were not tested" in words(result)
    assert "No GPU was tested" in words(check_on("cpu", 2))


@pytest.mark.parametrize("scene", [{"driver": "none"}, {"gpus": 0}, {"visible": ""}])
def test_a_node_without_gpus_never_passes(scene):
    assert "--devices cpu,cpu" in check(env=double(**scene), status=2).err


@pytest.mark.parametrize(
    "scene, text",
    [
        ({"ecc": "1:3"}, "cuda:1: cudaStreamQuery failed"),
        ({"ecc": "2:150"}, "cuda:2: cudaStreamQuery failed"),
        ({"memory": 1000}, "cuda:0: out of memory"),
        ({"memory": 1000000}, "cuda:0: out of memory"),
        ({"no_code": 1}, "no code for this GPU"),
    ],
)
def test_a_failing_gpu_is_trouble(scene, text):
    assert text in check(env=double(**scene), status=2).err


@pytest.mark.parametrize("count", [2, 11, 17])
def test_the_report_fits_80_columns(count):
    result = check("--inject", "copy:1", "--steps", "1", env=double(gpus=2), status=1)
    wide = check_on("cpu", count, "--inject", "copy:1", "--steps", "1", status=1)
    assert max(map(len, (result.out + wide.out).splitlines())) <= 80
    assert "FAULT: a copy fault on replica 1 (cuda:1" in result.out


@pytest.mark.parametrize(
    "args, text",
    [
        (["--devices", "cpu"], "cpu,cpu"),
        (["--devices", "cpu,"], "'' is not a device"),
        (["--devices", "cpu,mps"], "'mps' is not a device"),
        (["--devices", "cuda:0,cuda:3"], "no such GPU"),
        (["--mode", "fsdp"], "dp or ddp"),
        (["--steps", "0"], "at least 1"),
        (["--repeat", "2G"], "at most"),
        (["--inject", "copy"], "as in copy:1"),
        (["--inject", "memory:1"], "only the stress test"),
        (["--timeout", "0"], "above 0"),
        (["--inject", "copy:3"], "replicas are 0 to 2"),
        (["--freeze", "fc.*"], "0.weight, 0.bias"),
        (["--freeze", "*"], "nothing would be left"),
        (["--weights", "absent.pt"], "absent.pt"),
        (["--weights", FIXTURES / "roots/empty_dict.pt"], "no tensor data"),
        (["--dump", FIXTURES / "README.md"], "cannot make the folder"),
        (["model.pt"], "too many inputs"),
    ],
)
def test_mistakes_are_explained(args, text):
    assert text in check(*args, env=double(), status=2).err


def test_a_dump_replaces_files_only_with_force(tmp_path):
    (tmp_path / "replica1.pt").write_text("precious")
    assert "--force" in check_on("cpu", 2, "--dump", tmp_path, status=2).err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]
    check_on("cpu", 2, "--dump", tmp_path, "--force")
    assert replay.load(tmp_path / "replica1.pt")["step"] == 5
