"""sd-rename --like between real implementations, judged by the outputs of the models."""

import gzip
import json

import implementations
import pytest
import torch
import transformers
from implementations import FIXTURE, MODELS, PAIRS, agree, build
from support import run


def convert(folder, source, target, *options):
    torch.save(source.state_dict(), folder / "in.pt")
    torch.save(target.state_dict(), folder / "target.pt")
    return run(
        "sd-rename", "in.pt", "--like", "target.pt", *options, status=None, cwd=folder
    ).status


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize(("name", "first", "second"), PAIRS)
def test_the_converted_model_gives_the_same_outputs(tmp_path, name, first, second, backwards):
    source, target = (build(name, library) for library in (first, second)[:: 1 - 2 * backwards])
    plain = convert(tmp_path, source, target, "-o", "plain.pt")
    assert convert(tmp_path, source, target, "--by-order", "-o", "out.pt") == 0
    assert plain == 2 or run("sd-diff", tmp_path / "plain.pt", tmp_path / "out.pt")
    for tensor in target.state_dict().values():
        tensor.zero_()
    target.load_state_dict(torch.load(tmp_path / "out.pt"))
    assert agree(source, target)


@pytest.mark.parametrize("name", MODELS)
def test_the_fixture_has_these_models(name):
    assert json.loads(gzip.decompress(FIXTURE.read_bytes()))[name] == implementations.describe(name)


@pytest.mark.parametrize("backwards", [False, True])
def test_a_draft_splits_and_joins_the_attention(tmp_path, backwards):
    sizes = {"hidden_size": 16, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.ViTConfig(
        image_size=64, num_hidden_layers=3, num_labels=10, layer_norm_eps=1e-5, **sizes
    )
    models = [build("vit", "timm"), transformers.ViTForImageClassification(config).eval()]
    assert not agree(*models)
    source, target = models[:: 1 - 2 * backwards]
    assert convert(tmp_path, source, target, "--by-order", "--draft", "recipe.json") == 0
    run("sd-convert", "in.pt", "--recipe", "recipe.json", "-o", "out.pt", cwd=tmp_path)
    target.load_state_dict(torch.load(tmp_path / "out.pt"))
    assert agree(source, target)
