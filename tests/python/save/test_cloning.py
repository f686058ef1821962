"""What lets XFS and Btrfs share an output's blocks with the input. `./run bench` mounts both."""

import pytest
import torch
from support import run, save

BLOCK = 4096


def offsets(path, count):
    reader = torch._C.PyTorchFileReader(str(path))
    return [reader.get_record_offset(f"data/{i}") for i in range(count)]


@pytest.mark.parametrize("patched", [False, True])
def test_large_storages_keep_their_offset_within_a_block(tmp_path, patched):
    sizes = [1 << 20, 100, (1 << 20) + 777, 3, (2 << 20) + 64]
    state = {f"module.{n}": torch.randint(256, (n,), dtype=torch.uint8) for n in sizes}
    path, out = save(state, tmp_path / "in.pt"), tmp_path / "out.pt"
    if patched:
        run("sd-add-prefix", path, "--prefix", "net", "-i")
    run("sd-add-prefix", path, "--prefix", "a" * 100, "-o", out)
    large = list(zip(offsets(path, 5), offsets(out, 5), strict=True))[::2]
    assert len({old % BLOCK for old, _ in large}) == 3
    assert all(old != new and old % BLOCK == new % BLOCK for old, new in large)
    assert all(map(torch.equal, torch.load(out).values(), state.values()))
