"""The tools for MPI, on real Open MPI ranks of this machine."""

import os
import re
import shutil
import subprocess

import pytest
import replay
import torch
from gpus import double
from support import BUILD, FIXTURES, ROOT, Result, command, run, save

CHECK, DIFF = "sd-mpi-replica-check", "sd-mpi-diff"

pytestmark = pytest.mark.skipif(
    not (BUILD / "bin" / DIFF).exists() or not shutil.which("ompi_info"),
    reason="Open MPI is not installed, or the build leaves MPI out",
)

SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "ASAN_OPTIONS": "exitcode=99:detect_leaks=0",  # Open MPI leaks
}


@pytest.fixture
def mpi(tmp_path):
    """Runs a job, and checks each rank's exit status. only=(rank, shell) sets one rank apart."""

    def launch(count, tool, *args, status=0, env=os.environ, only=(-1, ":"), aborts=False):
        statuses = tmp_path / "statuses"
        statuses.write_text("")
        script = f'[ $OMPI_COMM_WORLD_RANK = {only[0]} ] && {only[1]}; "$@"; echo $? >> {statuses}'
        done = subprocess.run(
            ["mpirun", "--oversubscribe", "--bind-to", "none", "--timeout", "300", "-n", str(count)]
            + ["sh", "-c", script, "sh", *command(tool, *args)],
            env=SETTINGS | dict(env) | {"ASAN_OPTIONS": SETTINGS["ASAN_OPTIONS"]},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        result = Result(done.returncode, done.stdout, done.stderr)
        ended = statuses.read_text().split()
        assert set(ended) <= {str(status)} and (aborts or len(ended) == count), result
        return result

    return launch


def blamed(report):
    return [(fault["kind"], fault["replica"]) for fault in report["faults"]]


@pytest.mark.parametrize("mode", ["dp", "ddp"])
def test_four_ranks_give_the_bits_of_four_replicas_in_one_process(mode, mpi, tmp_path):
    args = ["--mode", mode, "--weights", FIXTURES / "prefix/plain.pt", "--json", "--dump"]
    across = mpi(4, CHECK, "--devices", "cpu", *args, tmp_path / "across").json
    within = run(
        "sd-replica-check", "--devices", "cpu,cpu,cpu,cpu", *args, tmp_path / "within"
    ).json
    assert across["equal"] and across | {"copies": 0} == within | {"copies": 0}
    for file in (tmp_path / "within").iterdir():
        assert (tmp_path / "across" / file.name).read_bytes() == file.read_bytes()
    replay.assert_replays(tmp_path / "across", mode, 4)


@pytest.mark.parametrize("kind", ["copy", "compute", "sync"])
@pytest.mark.parametrize("mode, rank", [("dp", 0), ("ddp", 2)])
def test_an_injected_fault_is_blamed_on_its_rank(kind, mode, rank, mpi):
    args = ["--devices", "cpu", "--mode", mode, "--inject", f"{kind}:{rank}", "--json"]
    assert blamed(mpi(4, CHECK, *args, status=1).json) == [(kind, rank)]


def test_faults_of_several_ranks_are_merged_in_order(mpi):
    faults = ["--inject", "sync:0", "--inject", "compute:1", "--inject", "copy:2"]
    report = mpi(3, CHECK, "--devices", "cpu", "--repeat", "2", *faults, "--json", status=1).json
    assert blamed(report) == [("copy", 2), ("compute", 1), ("sync", 0)]
    assert [fault["rounds"] for fault in report["faults"]] == [2, 2, 2]


def test_ranks_take_their_hosts_gpus_and_the_verdict_names_the_bad_one(mpi):
    """Rank 1 may not so much as make a context on rank 0's GPU."""
    out = mpi(4, CHECK, env=double(skew=2), only=(1, "export DOUBLE_BUSY=0"), status=1).out
    assert re.findall(r"^.{10}\d .*(cuda:\d)", out, re.M) == [f"cuda:{i}" for i in (0, 1, 2, 0)]
    assert out.count("FAULT:") == 1 and "\033" not in out
    assert f"compute fault on replica 2 ({os.uname().nodename}, cuda:2" in " ".join(out.split())


def test_ranks_are_stressed_together(mpi):
    args = ["--devices", "cpu", "--stress", "0.3", "--inject", "memory:2", "--json"]
    assert blamed(mpi(3, CHECK, *args, status=1).json) == [("memory", 2)]


def test_a_gpu_that_hangs_gets_a_verdict_with_its_host(mpi):
    report = mpi(3, CHECK, "--timeout", "2", "--json", env=double(hang="1:40"), status=1).json
    assert blamed(report) == [("hang", 1)] and report["faults"][0]["host"] == os.uname().nodename


def test_a_rank_that_falls_silent_is_named_by_the_others(mpi):
    env = double(stall="0:2")
    result = mpi(3, CHECK, "--timeout", "1", env=env, status=1, aborts=True)
    assert result.err.count(f"no answer from rank 0 on {os.uname().nodename}\n") == 1


@pytest.mark.parametrize(
    "change, text",
    [
        ("export DOUBLE_DRIVER=none", "rank 1 on .*: no GPU to check"),
        ("export DOUBLE_ECC=1:150", "rank 1 on .*: cuda:1: .*ECC"),
        ("export DOUBLE_MEMORY=1000000", "rank 1 on .*: cuda:1: out of memory"),
        ('set -- "$@" --weights absent.pt', "rank 1 on .*: absent.pt"),
        (f'set -- "$@" --weights {FIXTURES}/tensors/views.pt', "rank 1 on .* reads other tensors"),
        ('set -- "$@" --mode wrong', "rank 1 rejected its arguments"),
        ('set -- "$@" --steps 6', "rank 1 on .* was given other options"),
    ],
)
def test_trouble_on_one_rank_ends_all_with_one_message(change, text, mpi):
    weights = ["--weights", FIXTURES / "prefix/plain.pt"]
    result = mpi(3, CHECK, *weights, env=double(), only=(1, change), status=2)
    assert len(re.findall(text, result.err)) == 1 and result.out == ""


@pytest.mark.parametrize("tool, args", [(CHECK, ["--devices", "cpu"]), (DIFF, ["{rank}.pt"])])
def test_one_rank_alone_never_passes(tool, args, mpi):
    assert "this job has one rank" in mpi(1, tool, *args, status=2).err


def test_a_usage_error_is_told_once(mpi):
    assert "no option --what" in mpi(3, DIFF, "--json", "--what", status=2).json["error"]["message"]


def save_ranks(folder, count, odd=None, name="ckpt_rank{rank}.pt"):
    for rank in range(count):
        weights = {"a.weight": torch.ones(1000, 1000), "b.weight": torch.zeros(3) + (rank == odd)}
        weights["norm.running_mean"] = torch.tensor([float(rank)])
        save({"model": weights, "rank": rank}, folder / name.format(rank=rank), f"cuda:{rank}")
    return folder / name


def test_the_odd_rank_is_found_as_sd_diff_finds_it(mpi, tmp_path):
    pattern = save_ranks(tmp_path, 4, odd=0)
    args = ["--replicas", "--ignore", "rank", "--json"]
    report = mpi(4, DIFF, pattern, *args, status=1).json
    assert report["outliers"] == [0] and report.pop("hosts") == [os.uname().nodename] * 4
    local = run("sd-diff", *sorted(tmp_path.glob("*.pt")), *args, status=1).json
    assert report | {"inputs": 0} == local | {"inputs": 0}
    assert mpi(2, DIFF, pattern, *args, status=1).json["tie"]


def test_only_hashes_are_sent(mpi, tmp_path):
    """Open MPI's own monitor counts the bytes, of which each file has four million."""
    pattern = save_ranks(tmp_path, 3, name="r{rank:05d}.pt")
    monitor = {
        "OMPI_MCA_pml": "ob1,monitoring",
        "OMPI_MCA_pml_monitoring_enable": "1",
        "OMPI_MCA_pml_monitoring_enable_output": "1",
    }
    out = mpi(3, DIFF, pattern, "--select", "model", "--replicas", env=os.environ | monitor).out
    sent = sum(map(int, re.findall(r"^E\t\d+\t\d+\t(\d+) bytes", out, re.M)))
    assert 0 < sent < 50000


def test_a_missing_or_damaged_file_ends_the_job_with_a_message(mpi, tmp_path):
    pattern = save_ranks(tmp_path, 2)
    message = mpi(4, DIFF, pattern, status=2).err
    assert re.search(r"rank 2 on .*ckpt_rank2.pt: cannot open.*2 of the 4 ranks failed", message)
    (tmp_path / "ckpt_rank1.pt").write_bytes((tmp_path / "ckpt_rank1.pt").read_bytes()[:9999])
    assert "rank 1 on" in mpi(2, DIFF, tmp_path / "ckpt_rank{local_rank}.pt", status=2).err


def test_a_file_is_not_compared_with_itself(mpi):
    assert "Put {rank} in" in mpi(2, DIFF, FIXTURES / "prefix/plain.pt", status=2).err


@pytest.mark.parametrize("tool", [CHECK, DIFF])
def test_help_needs_no_launcher_and_matches_the_manual(tool):
    text = run(tool, "--help", env=os.environ | SETTINGS).out
    assert max(map(len, text.splitlines())) <= 80
    pages = [f"{tool}.1", tool.replace("-mpi", "") + ".1", "statedict.7"]
    manual = "".join((ROOT / "man" / page).read_text() for page in pages)
    options = re.findall(r"^ {2}(?:-\w,| {3}) --([\w-]+)", text, re.M)
    assert options and all(re.search(rf"(Fl|,) -{name}\b", manual) for name in options)


def test_the_other_tools_do_not_link_mpi():
    for tool, links in [("sd-diff", False), ("sd-replica-check", False), (DIFF, True)]:
        libraries = subprocess.run(["ldd", *command(tool)], capture_output=True, text=True).stdout
        assert ("libmpi" in libraries) == links
