"""sd-rename --like between real implementations, whose keys and shapes are in fixtures/pairs.

Running the two models proved which key is which; see tests/models/implementations.py.
"""

import gzip
import itertools
import json
import random

import pytest
import torch
from support import FIXTURES, run

NETWORKS = json.loads(gzip.decompress((FIXTURES / "pairs/pairs.json.gz").read_bytes()))
DIRECTIONS = [
    (name, source, target)
    for name, network in NETWORKS.items()
    for source, target in itertools.permutations(network["keys"], 2)
]
NEED_THE_ORDER = [("mnasnet", {"timm", "torchvision"}), ("mobilenet_v2", {"timm", "transformers"})]


def numbered(name, library):
    """Each tensor is filled with a number that it has in every implementation."""
    shapes = NETWORKS[name]["shapes"]
    keys = NETWORKS[name]["keys"][library]
    return {key: torch.tensor(float(i)).expand(shapes[i]) for key, i in keys.items()}


def like(folder, source, target, *options):
    """The exit status, once it is clear that no tensor is under a wrong key."""
    torch.save(source, folder / "in.pt")
    torch.save(target, folder / "target.pt")
    arguments = ["in.pt", "--like", "target.pt", "-o", "out.pt", *options]
    result = run("sd-rename", *arguments, status=None, cwd=folder)
    written = torch.load(folder / "out.pt") if (folder / "out.pt").exists() else {}
    (folder / "out.pt").unlink(missing_ok=True)

    def number(tensor):
        return tensor[(0,) * tensor.dim()].item()

    assert [key for key in written if number(written[key]) != number(target[key])] == []
    assert result.status != 0 or written.keys() == target.keys()
    return result.status


@pytest.mark.parametrize(("name", "source", "target"), DIRECTIONS)
def test_it_is_solved_and_only_by_order_heeds_the_order(tmp_path, name, source, target):
    rng = random.Random(0)
    states = [list(numbered(name, library).items()) for library in (source, target)]
    assert like(tmp_path, *map(dict, states), "--by-order") == 0
    shuffled = (dict(rng.sample(state, len(state))) for state in states)
    assert like(tmp_path, *shuffled) == (2 if (name, {source, target}) in NEED_THE_ORDER else 0)


@pytest.mark.parametrize(("name", "source", "target"), DIRECTIONS)
def test_missing_modules_lead_to_no_wrong_key(tmp_path, name, source, target):
    rng = random.Random(f"{name} {source} {target}")
    states = [numbered(name, source), numbered(name, target)]
    for side in 0, 1:
        module = rng.choice([key for key in states[side] if key.endswith(".weight")])[:-6]
        damaged = {key: value for key, value in states[side].items() if not key.startswith(module)}
        like(tmp_path, *((damaged, states[1]) if side == 0 else (states[0], damaged)))
