"""A set of ranks is one checkpoint, and no part of it passes for the model."""

import json
import re
import resource
import shutil

import pytest
import safetensors.torch
import torch
from damage import flipped, records
from support import FIXTURES, described, hashed, load_trusted, run, save

RANKS = FIXTURES / "ranks"
SETS = [path for path in sorted(RANKS.glob("*/*")) if path.is_dir()]
WHOLE = RANKS / "torch_2_16/whole.pt"


def whole_of(folder):
    own = folder.with_suffix(".whole.pt")
    return torch.load(own if own.exists() else folder.parent / "whole.pt")


def copy(name, tmp_path):
    return shutil.copytree(RANKS / name, tmp_path / "run")


def refusal(*args):
    return " ".join(run("sd-convert", *args, "-n", "--format", "zip", status=2).err.split())


@pytest.mark.parametrize("folder", SETS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_each_sample_merges_bit_for_bit(folder, tmp_path):
    run("sd-convert", folder, "-o", tmp_path / "model.safetensors")
    result = safetensors.torch.load_file(tmp_path / "model.safetensors")
    assert sorted(described(result)) == sorted(described(whole_of(folder)))
    assert run("sd-verify", folder, "--finite", "--json").json["not_checked"] == []


def test_a_set_is_named_by_folder_parent_or_pattern(tmp_path):
    actor = shutil.copytree(RANKS / "torch_2_16/fsdp2", tmp_path / "run/global_step_7/actor")
    for file in list(actor.iterdir()):
        shutil.copy(file, actor / file.name.replace("model", "optim"))
    (actor / "huggingface").mkdir()
    (actor / "huggingface/config.json").write_text("{}")
    save({"position": 3}, actor.parent / "data.pt")
    pattern = "optim_world_size_4_rank_{rank}.pt"
    for name in (
        [actor],
        [actor.parent],
        [tmp_path / "run"],
        [actor / pattern],
        [actor, "--member", pattern],
    ):
        run("sd-diff", WHOLE, *name)
    shutil.copytree(RANKS / "torch_2_6/tp", tmp_path / "run/global_step_3/actor")
    assert "global_step_3/actor/model_" in refusal(tmp_path / "run")
    (tmp_path / "run/latest_checkpointed_iteration.txt").write_text("7\n")
    run("sd-convert", tmp_path / "run", "-o", f"{tmp_path}/out/")
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        "model.safetensors",
        "config.json",
    }
    (tmp_path / "run/latest_checkpointed_iteration.txt").write_text("9\n")
    assert "global_step_9" in refusal(tmp_path / "run")


def test_pieces_go_by_their_placements_and_not_by_their_files(tmp_path):
    folder = tmp_path / "run"
    folder.mkdir()
    for rank, file in enumerate(sorted((RANKS / "torch_2_16/fsdp_tp").iterdir())):
        shutil.copy(file, folder / f"rank{(rank + 1) % 4}.pt")
    run("sd-diff", folder, WHOLE)


@pytest.mark.parametrize("name", ["torch_2_16/fsdp2", "torch_2_6/hsdp", "torch_2_16/fsdp1"])
def test_a_missing_repeated_or_foreign_rank_is_named(name, tmp_path):
    folder = copy(name, tmp_path)
    files = sorted(folder.iterdir())
    shutil.copy(files[1], files[3])
    assert "rank 1 is there twice" in refusal(folder)
    shutil.copy(RANKS / "torch_2_4/fsdp2/model_world_size_2_rank_1.pt", files[3])
    assert f"rank 3 ({files[3].name}) does not belong" in refusal(folder)
    files[3].unlink()
    assert "rank 3 is missing" in refusal(folder)
    for rank, file in enumerate(files[:3]):
        file.rename(folder / f"rank{rank}.pt")
    assert "rank 3 is missing" in refusal(folder)


def test_verifying_reads_the_replicas_that_a_merge_passes_over(tmp_path):
    file = copy("torch_2_16/hsdp", tmp_path) / "model_world_size_4_rank_3.pt"
    data = file.read_bytes()
    file.write_bytes(flipped(data, records(data)["data/2"][1][0]))
    run("sd-diff", file.parent, WHOLE)
    assert file.name in run("sd-verify", file.parent, status=1).out


def test_a_damaged_piece_stops_the_merge(tmp_path):
    file = copy("torch_2_16/fsdp2", tmp_path) / "model_world_size_4_rank_1.pt"
    data = file.read_bytes()
    file.write_bytes(flipped(data, records(data)["data/2"][1][0]))
    run("sd-convert", file.parent, "-o", tmp_path / "out.safetensors", status=2)
    assert "embed.weight" in run("sd-verify", file.parent, status=1).out
    file.write_bytes(data[: len(data) // 2])
    assert file.name in run("sd-verify", file.parent, status=1).out


def test_one_ranks_slices_are_shown_without_their_meshes():
    file = RANKS / "torch_2_16/fsdp2/model_world_size_4_rank_1.pt"
    tree, stats = (run("sd-load", file, view).out for view in ("--tree", "--stats"))
    assert re.search(r"embed\.weight +float32 \[3, 6\]", tree) and "_spec" not in tree
    assert "embed.weight/_local_tensor" in stats and "_spec" not in stats


def test_a_merged_folder_says_what_from_pretrained_still_needs(tmp_path):
    folder = copy("torch_2_16/fsdp2", tmp_path)
    assert "config.json" in run("sd-convert", folder, "-o", f"{tmp_path}/a/").err
    (folder / "config.json").write_text("{}")
    assert "config.json" not in run("sd-convert", folder, "-o", f"{tmp_path}/b/").err


def test_one_ranks_file_is_called_that(tmp_path):
    file = RANKS / "torch_2_16/fsdp2/model_world_size_4_rank_1.pt"
    assert "rank 1 of 4" in run("sd-load", file).out
    report = run("sd-load", file, "--json").json
    entry = next(item for item in report["tensors"] if item["path"] == ["embed.weight"])
    assert (report["rank"], report["world_size"]) == (1, 4)
    assert (entry["shape"], entry["local_shape"]) == ([11, 6], [3, 6])
    run("sd-load", file, "--into", WHOLE, status=1)
    assert "rank_{rank}.pt" in refusal(file, "--weights-only")
    (tmp_path / "run").mkdir()
    for own in file.parent.iterdir():
        run("sd-add-prefix", own, "-o", tmp_path / "run" / own.name)
    run("sd-diff", tmp_path / "run", WHOLE, "--ignore-prefix")


def test_plain_files_merge_only_if_they_are_replicas(tmp_path):
    for rank in 0, 1:
        shutil.copy(FIXTURES / f"distributed/ddp_rank{rank}.pt", tmp_path)
    assert "running_mean" in run("sd-diff", tmp_path, tmp_path / "ddp_rank0.pt").err
    for rank in 0, 1:
        save({"fc.weight": torch.full((2, 2), rank / 2)}, tmp_path / f"ddp_rank{rank}.pt")
    assert "'fc.weight' differs between rank 0 and rank 1" in refusal(tmp_path)


def test_many_ranks_need_few_descriptors(tmp_path):
    whole = torch.randn(200, 3)
    for rank, row in enumerate(whole.split(1)):
        notes = {"DCP_SHARDING_INFO": json.dumps({"w": {"saved_offsets": [rank, 0]}})}
        name = f"shard-{rank + 1:05}-model-00001-of-00001.safetensors"
        safetensors.torch.save_file({"w": row}, tmp_path / name, notes)
    found = hashed(
        tmp_path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
    )
    assert found == described({"w": whole})


def test_hugging_faces_pieces(tmp_path):
    folder = copy("torch_2_16/hf_pieces", tmp_path)
    files = sorted(folder.iterdir())
    assert "no more than 4" in run("sd-load", folder).err
    for file in files[0], shutil.copy(files[1], tmp_path / "renamed.safetensors"):
        assert "one rank's pieces" in refusal(file)
    files[3].unlink()
    assert "rank 3 (shard-00004) seems to be missing" in refusal(folder)
    run("sd-load", folder / "shard-{rank}-model-00001-of-00001.safetensors")
    files[1].unlink()
    assert "rank 1 is missing" in refusal(folder)


def llama(folder, ranks, key_heads, embedding_cut):
    shapes = {"tok_embeddings": (12, 16, embedding_cut), "output": (12, 16, 0)}
    for name, shape in {
        "attention.wq": (16, 16, 0),
        "attention.wk": (4 * key_heads, 16, 0),
        "attention.wv": (4 * key_heads, 16, 0),
        "attention.wo": (16, 16, 1),
        "feed_forward.w1": (20, 16, 0),
        "feed_forward.w2": (16, 20, 1),
        "feed_forward.w3": (20, 16, 0),
    }.items():
        shapes |= {f"layers.{layer}.{name}": shape for layer in range(2)}
    whole = {f"{name}.weight": torch.randn(shape[:2]).bfloat16() for name, shape in shapes.items()}
    whole["norm.weight"] = torch.randn(16)
    for rank in range(ranks):
        own = {"norm.weight": whole["norm.weight"]}
        for name, (_, _, cut) in shapes.items():
            count = min(ranks, key_heads) if name.endswith(("wk", "wv")) else ranks
            own[f"{name}.weight"] = (
                whole[f"{name}.weight"].chunk(count, cut)[rank * count // ranks].clone()
            )
        save(own, folder / f"consolidated.{rank:02}.pth")
    params = {"dim": 16, "n_layers": 2, "n_heads": 4, "n_kv_heads": key_heads, "vocab_size": -1}
    (folder / "params.json").write_text(json.dumps(params))
    return whole


@pytest.mark.parametrize("layout", [(1, 4, 0), (2, 4, 1), (2, 2, 0), (4, 2, 0)])
def test_llamas_slices(layout, tmp_path):
    whole = llama(tmp_path, *layout)
    assert sorted(hashed(tmp_path)) == sorted(described(whole))


def test_llamas_slices_are_checked(tmp_path):
    llama(tmp_path, 4, 4, 0)
    files = sorted(tmp_path.glob("*.pth"))
    assert "rank 2 of 4" in run("sd-load", files[2]).out
    run("sd-diff", *files, "--replicas")
    run("sd-convert", files[0], "-o", tmp_path / "model.safetensors", status=2)
    run("sd-strip-prefix", files[0], "-i")
    params = (tmp_path / "params.json").read_text()
    (tmp_path / "params.json").write_text(params.replace('"n_layers": 2', '"n_layers": 3'))
    assert "params.json gives 3" in refusal(tmp_path)
    (tmp_path / "params.json").write_text(params)
    save(torch.load(files[3]) | {"norm.weight": torch.zeros(16)}, files[3])
    assert "'norm.weight' differs between ranks 0 and 3" in refusal(tmp_path)
    files[3].unlink()
    assert "rank 3 is missing" in refusal(tmp_path)
    (tmp_path / "params.json").unlink()
    assert "no params.json" in refusal(tmp_path)


def test_megatrons_slices_are_refused_by_name(tmp_path):
    for rank in 0, 1:
        (folder := tmp_path / f"iter_0000005/mp_rank_0{rank}").mkdir(parents=True)
        save({"model": {"fc.weight": torch.randn(2, 2)}}, folder / "model_optim_rng.pt")
    (tmp_path / "latest_checkpointed_iteration.txt").write_text("5")
    assert "Megatron" in refusal(tmp_path)
    assert "no whole model" in refusal(tmp_path / "iter_0000005/mp_rank_00/model_optim_rng.pt")


@pytest.mark.parametrize("name", ["zero2_bf16", "zero3_bf16"])
def test_zeros_optimizer_state_goes_by_name(name, tmp_path):
    run("sd-convert", RANKS / "deepspeed_0_20" / name, "-o", tmp_path / "out.pt")
    result = torch.load(tmp_path / "out.pt")
    state, groups = result["optimizer"]["state"], result["optimizer"]["param_groups"]
    assert [len(group["params"]) for group in groups] == [4, 3]
    assert all(own["exp_avg"].shape == result["module"][key].shape for key, own in state.items())
    assert len({own["step"].data_ptr() for own in state.values()}) == 7
    assert result["module"]["head.weight"].data_ptr() == result["module"]["embed.weight"].data_ptr()


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        ("mp_rank_01_model_states.pt", "model parallelism"),
        ("layer_01-model_00-model_states.pt", "pipeline parallelism"),
        ("layer_0_expert_1_mp_rank_00_model_states.pt", "expert parallelism"),
        ("zero_pp_rank_1_mp_rank_00_optim_states.pt", "rank 1 is there twice"),
        ("bf16_zero_pp_rank_2_mp_rank_00_optim_states.pt", "rank 2 (bf16_zero"),
    ],
)
def test_zero_with_a_file_too_many(extra, words, tmp_path):
    step = copy("deepspeed_0_20/zero2_bf16", tmp_path) / "global_step2"
    shutil.copy(step / "bf16_zero_pp_rank_1_mp_rank_00_optim_states.pt", step / extra)
    assert words in refusal(step.parent)


def test_zero_with_a_file_too_few_or_from_elsewhere(tmp_path):
    step = copy("deepspeed_0_20/zero3_bf16", tmp_path) / "global_step2"
    model = step / "zero_pp_rank_0_mp_rank_00_model_states.pt"
    state = load_trusted(model)
    state["param_shapes"][1]["down.weight"] = torch.Size([6, 20])
    save(state, model)
    assert "do not add up" in refusal(step)
    (step / "bf16_zero_pp_rank_1_mp_rank_00_optim_states.pt").unlink()
    assert "rank 1 is missing" in refusal(step)
