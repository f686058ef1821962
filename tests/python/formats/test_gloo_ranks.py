"""What real gloo ranks save merges bit for bit, and they load what we write."""

import os
import subprocess
import sys

import gloo_jobs
import pytest
import torch
from damage import same, tensors_in
from support import described, run

# One worker runs them all, so that the job runs once.
pytestmark = pytest.mark.xdist_group("gloo")


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    ranks, seed = os.environ.get("STATEDICT_GLOO_JOB", "4 0").split()
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, gloo_jobs.__file__, folder, ranks, seed], env=env, check=True)
    return folder


def merged(folder, tmp_path):
    run("sd-convert", folder, "-fo", tmp_path / "out.pt")
    return torch.load(tmp_path / "out.pt")


def test_random_meshes_and_uneven_sizes(job, tmp_path):
    for index in range(gloo_jobs.LAYOUTS):
        whole = torch.load(job / f"random{index}.pt")
        assert described(merged(job / f"random{index}", tmp_path)) == described(whole)


def test_a_job_resumes_on_another_mesh_from_each_form(job, tmp_path):
    whole = torch.load(job / "trained.pt")
    wanted = tensors_in(whole)
    assert ("optimizer", "state", "up.weight", "exp_avg") in wanted
    results = [merged(job / name, tmp_path) for name in ("trained", "by_rank", "zstd", "written")]
    for result in [*results, torch.load(job / "resumed.pt")]:
        found = tensors_in(result)
        assert found.keys() == wanted.keys()
        assert all(same(found[path], tensor) for path, tensor in wanted.items())
        assert result["optimizer"]["param_groups"] == whole["optimizer"]["param_groups"]


def test_what_cannot_be_merged_is_named(job, tmp_path):
    for name, words in [
        ("partial", "'fc.weight': its placement is Partial"),
        ("flat", "flat parameter"),
        ("drifted", "'fc.bias' differs between ranks 0 and 1"),
    ]:
        assert words in run("sd-convert", job / name, "-o", tmp_path / "out.pt", status=2).err
    assert "fc.bias" in run("sd-verify", job / "drifted", status=1).out
    report = run("sd-verify", job / "partial", "--json").json
    assert "Partial" in report["not_checked"][0]["reason"] and len(report["members"]) > 1


def test_plain_values_come_from_rank_0_with_a_warning(job, tmp_path):
    err = run("sd-convert", job / "statistics", "-o", tmp_path / "out.pt").err
    assert "rank 0: 'norm.running_mean', 'seeds'" in err
    result = torch.load(tmp_path / "out.pt")
    assert result["norm.running_mean"].tolist() == [0, 0] and result["seeds"] == [0, 1]


def test_replicas_are_compared_and_slices_are_not(job):
    def differing(name, count):
        files = [job / name / f"model_rank{rank}.pt" for rank in range(count)]
        return run("sd-diff", *files, "--replicas", "--json", status=None)

    for count in 2, 4:
        drifted = differing("drifted", count)
        assert drifted.status == 1 and "fc.bias" in drifted.out
        assert [item["path"] for item in drifted.json["not_checked"]] == [["fc.weight"]]
        assert differing("resumed", count).status == 0
