"""Folders from torch.distributed.checkpoint, written by PyTorch's own writer in any chunks."""

import dataclasses
import itertools
import pickle
import random
import resource
import shutil

import pytest
import torch
import torch.distributed.checkpoint as dcp
from support import FIXTURES, described, hashed, peak_memory, run, snapshot, unsanitized
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, MetadataIndex
from torch.distributed.checkpoint.planner import WriteItemType

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


class Cutter(dcp.DefaultSavePlanner):
    """Saves from one process what many ranks would. cuts has the inner borders by dimension."""

    def __init__(self, cuts, transposed):
        super().__init__()
        self.cuts, self.transposed = cuts, transposed

    def create_local_plan(self):
        plan = super().create_local_plan()
        return dataclasses.replace(plan, items=[p for item in plan.items for p in self.cut(item)])

    def cut(self, item):
        if item.index.fqn not in self.cuts:
            yield item
            return
        cuts = zip(self.cuts[item.index.fqn], item.tensor_data.size, strict=True)
        for box in itertools.product(*(itertools.pairwise([0, *c, size]) for c, size in cuts)):
            offsets = torch.Size(start for start, _ in box)
            chunk = ChunkStorageMetadata(offsets, torch.Size(end - start for start, end in box))
            yield dataclasses.replace(
                item,
                index=MetadataIndex(item.index.fqn, offsets),
                type=WriteItemType.SHARD,
                tensor_data=dataclasses.replace(item.tensor_data, chunk=chunk),
            )

    def resolve_data(self, item):
        if item.type != WriteItemType.SHARD:
            return super().resolve_data(item)
        chunk = item.tensor_data.chunk
        box = tuple(slice(at, at + n) for at, n in zip(chunk.offsets, chunk.sizes, strict=True))
        data = self.state_dict[item.index.fqn][box].contiguous()
        return data.transpose(0, -1).contiguous().transpose(0, -1) if self.transposed else data


def save(state, folder, cuts=None, transposed=False, **writing):
    writer = dcp.FileSystemWriter(folder, sync_files=False, **writing)
    dcp.save(state, storage_writer=writer, planner=Cutter(cuts or {}, transposed), no_dist=True)
    return folder


def converted(folder, **options):
    output = folder.with_suffix(".pt")
    run("sd-load", folder, "--map-location", "cpu", "-o", output, **options)
    run("sd-load", output, "--map-location", "cpu")
    return torch.load(output)


def edit_metadata(folder, edit):
    metadata = pickle.loads((folder / ".metadata").read_bytes())
    edit(metadata)
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))


@pytest.mark.parametrize("transposed", [False, True])
def test_chunks_cut_anywhere_are_put_together(transposed, tmp_path):
    dice = random.Random(1)
    torch.manual_seed(1)
    dtypes = [torch.float32, torch.bfloat16, torch.uint8, torch.complex128, torch.float8_e4m3fn]
    state, cuts = {}, {}
    for i in range(60):
        shape = [dice.randint(1, 7) for _ in range(dice.randint(1, 4))]
        state[f"t{i}"] = (torch.rand(shape) * 200).to(dice.choice(dtypes))
        # A border at the very end leaves an empty chunk, as when ranks outnumber rows.
        cuts[f"t{i}"] = [
            sorted(dice.sample(range(1, n + 1), dice.randint(0, min(n, 2)))) for n in shape
        ]
    folder = save(state, tmp_path / "dcp", cuts, transposed)
    assert sorted(hashed(folder)) == sorted(described(state))
    assert described(converted(folder)) == described(state)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("cuts", [[[700], []], [[], [1, 1000]], [[3], list(range(99, 1900, 200))]])
def test_tensor_larger_than_any_buffer(cuts, transposed, tmp_path):
    state = {"w": torch.arange(1501 * 1999, dtype=torch.int32).reshape(1501, 1999)}
    folder = save(state, tmp_path / "dcp", {"w": cuts}, transposed)
    assert hashed(folder) == described(state)
    assert described(converted(folder)) == described(state)
    run("sd-diff", folder, folder.with_suffix(".pt"))


def test_nesting_and_other_values_come_back(tmp_path):
    state = {
        "model": {"a.weight": torch.ones(4, 2), "none": torch.ones(0, 3), "n": torch.tensor(7)},
        "optimizer": {"param_groups": [{"lr": 0.1, "betas": (0.9, 0.99), "fused": None}]},
        "history": [torch.ones(2), [torch.zeros(1), 5], {"deep": "text"}],
        "pair": (torch.ones(3), "a tuple is one value"),
        "step": 3,
    }
    folder = save(state, tmp_path / "dcp", {"model.a.weight": [[1], [1]]})
    assert snapshot(converted(folder), layout=False) == snapshot(state, layout=False)
    run("sd-diff", folder, folder / ".metadata")


def test_without_planner_data_the_names_stay_flat(tmp_path):
    folder = save({"model": {"w": torch.ones(2)}}, tmp_path / "dcp")
    edit_metadata(folder, lambda metadata: setattr(metadata, "planner_data", None))
    assert list(converted(folder)) == ["model.w"]


def test_more_files_than_may_be_open(tmp_path):
    state = {"w": torch.rand(3, 150), **{f"b{i}": torch.rand(5000) for i in range(50)}}
    cuts = {"w": [[], list(range(1, 150))]}
    folder = save(state, tmp_path / "dcp", cuts, single_file_per_rank=False)
    assert len(list(folder.glob("*.distcp"))) == 200

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))

    assert described(converted(folder, preexec_fn=limit)) == described(state)
    run("sd-diff", folder, folder, preexec_fn=limit)


@unsanitized
def test_memory_does_not_grow_with_the_tensor(tmp_path):
    folder = save({"w": torch.ones(4096, 8192)}, tmp_path / "dcp", {"w": [[100], [4000]]}, True)
    output = tmp_path / "out.pt"
    assert peak_memory("sd-load", folder, "--map-location", "cpu", "-o", output) < 64 << 20
    assert peak_memory("sd-diff", folder, output) < 64 << 20
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("cuts", [[[2], []], [[], [2]]], ids=["rows", "columns"])
def test_damage_in_a_chunk_is_never_given_a_fresh_checksum(cuts, tmp_path):
    folder = save({"w": torch.full((4, 4), 1.5)}, tmp_path / "dcp", {"w": cuts})
    assert "all checksums match" in run("sd-load", folder, "--map-location", "cpu").out
    data = folder / "__0_0.distcp"
    data.write_bytes(data.read_bytes().replace(b"\0\0\xc0\x3f", b"\0\1\xc0\x3f", 1))
    assert "checksum" in run("sd-load", folder, "--map-location", "cpu", status=1).err
    output = tmp_path / "out.pt"
    assert "checksum" in run("sd-load", folder, "--map-location", "cpu", "-o", output, status=2).err
    assert not output.exists()


def drop_chunk(metadata):
    metadata.state_dict_metadata["w"].chunks.pop()


def repeat_chunk(metadata):
    chunks = metadata.state_dict_metadata["w"].chunks
    chunks[1] = chunks[0]


def shrink(metadata):
    metadata.state_dict_metadata["w"].size = torch.Size([3, 4])


def retype(metadata):
    metadata.state_dict_metadata["w"].properties.dtype = torch.int32


def clash(metadata):
    metadata.planner_data["step"] = ("w", "step")


def far_position(metadata):
    metadata.planner_data["step"] = ("list", 2**40)


def in_storage(field, value):
    return lambda metadata: setattr(next(iter(metadata.storage_data.values())), field, value)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (drop_chunk, "'w' cannot be read: its chunks cover only a part"),
        (repeat_chunk, "'w' cannot be read: its chunks cover only a part"),
        (shrink, "'w' cannot be read: a chunk lies outside"),
        (retype, "a chunk differs from what .metadata says"),
        (clash, "'step' cannot be read: its path clashes"),
        (far_position, "'step' cannot be read: its path clashes"),
        (lambda metadata: metadata.storage_data.clear(), "no data file is named"),
        (in_storage("relative_path", "__1_0.distcp"), "__1_0.distcp: cannot open"),
        (in_storage("relative_path", "../other.distcp"), "no file within its folder"),
        (in_storage("offset", 10**9), "__0_0.distcp: cut off"),
        (in_storage("transform_descriptors", ["stream.zstd/1"]), "cannot be unpacked"),
        (in_storage("transform_descriptors", ["stream.rot13/1"]), "'stream.rot13/1'"),
    ],
)
def test_metadata_that_disagrees_with_the_data(edit, words, tmp_path):
    folder = save({"w": torch.ones(4, 4), "step": 1}, tmp_path / "dcp", {"w": [[2], []]})
    edit_metadata(folder, edit)
    assert words in " ".join(run("sd-load", folder, status=2).err.split())


def test_pieces_of_a_folder_are_named(tmp_path):
    folder = shutil.copytree(FIXTURES / "distributed/dcp_2ranks", tmp_path / "dcp")
    assert "in place" in run("sd-strip-prefix", folder, "-i", status=2).err
    assert "only one data file" in run("sd-load", folder / "__0_0.distcp", status=2).err
    piped = run("sd-load", "-", input=(folder / ".metadata").read_bytes(), status=2)
    assert "only the index" in piped.err
    (folder / ".metadata").rename(folder / "__0.metadata")
    assert "rank 1 is missing" in run("sd-load", folder, status=2).err
    (folder / "__0.metadata").unlink()
    assert "without its file .metadata" in run("sd-load", folder, status=2).err
