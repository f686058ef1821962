"""sd-rename --rule, --keep and --drop."""

import re
import shutil

import pytest
import torch
from architectures import Holder, renamed, resnet, sequential, trained, within
from fitting import assert_holds
from support import FIXTURES, load_trusted, run, save, snapshot


@pytest.fixture
def rename(tmp_path):
    """Returns what sd-rename said, and what it wrote."""

    def rename(value, *args, status=0):
        out = tmp_path / "out.pt"
        out.unlink(missing_ok=True)
        result = run("sd-rename", save(value, tmp_path / "in.pt"), *args, "-o", out, status=status)
        return result, load_trusted(out) if out.exists() else None

    return rename


@pytest.mark.parametrize(
    "rules",
    [
        [(r"^layer(\d)\.(\d+)\.", r"stages.\1.blocks.\2.")],
        [(r"(?P<kind>bn|conv)(\d)", r"\g<kind>_\g<2>0")],
        [(r"\.", "/"), ("/", "::")],
        [("^", "net."), (r"^net\.fc", "head")],
        [(r"(bn)|(conv)", r"\1\2\g<0>")],
        [("x*", "-")],
        [("weight$", r"$1\\é\.\t")],
        [(r"(?<=\d)\.(?=\d)", "_" * 300)],
    ],
)
def test_rules_do_what_re_sub_does(rename, rules):
    wanted = state = trained(resnet()).state_dict()
    for pattern, replacement in rules:
        wanted = {re.sub(pattern, replacement, key): value for key, value in wanted.items()}
    _, written = rename(state, *[word for rule in rules for word in ("--rule", *rule)])
    assert list(written) == list(wanted)
    assert_holds(written, wanted)


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        (("(", "x"), "malformed at offset 1"),
        (("a", r"\1"), "group that the pattern does not have"),
        (("(a)", r"\g<b>"), "group that the pattern does not have"),
        (("(a)", r"\g<1"), "group that the pattern does not have"),
        (("a", r"\q"), "unknown escape"),
        (("a", "\\"), "ends in a backslash"),
        ((".*", ""), "leave nothing of the key"),
    ],
)
def test_bad_rules_are_refused(rename, rule, complaint):
    result, written = rename(sequential().state_dict(), "--rule", *rule, status=2)
    assert complaint in result.err and written is None


def test_a_rule_that_matches_nothing_is_a_warning(rename):
    state = resnet().state_dict()
    result, written = rename(state, "--rule", "relu", "x", "--drop", "no.*", "--keep", "*")
    assert "warning: the rule 'relu' matches no key" in result.err
    assert "warning: the rule 'no.*' matches no key" in result.err
    assert result.err.count("warning") == 2
    assert snapshot(written) == snapshot(state)


def test_globs_see_the_old_names(rename):
    state = trained(Holder(a=resnet(), b=resnet())).state_dict()
    globs = ["--keep", "a.layer[12].*", "--keep", "a.fc.bias", "--drop", "*.running_var"]
    _, written = rename(state, "--rule", r"^a\.", "", *globs)
    kept = [k for k in state if re.match(r"a\.(layer[12]|fc\.bias)", k) and "_var" not in k]
    assert_holds(written, {key[2:]: state[key] for key in kept})


def test_dropped_tensors_leave_the_file(rename, tmp_path):
    state = {"big.weight": torch.zeros(1 << 18), "small.weight": torch.ones(2)}
    rename(state, "--drop", "big.*")
    assert (tmp_path / "out.pt").stat().st_size < 10_000
    path = tmp_path / "in.pt"
    assert "--force" in run("sd-rename", path, "--keep", "typo.*", "-i", status=2).err
    assert list(load_trusted(path)) == list(state)
    run("sd-rename", path, "--drop", "big.*", "-i")
    assert list(load_trusted(path)) == ["small.weight"]
    assert path.stat().st_size < 10_000


def test_the_preview_shows_every_key_and_writes_nothing(tmp_path):
    path = shutil.copy(FIXTURES / "prefix" / "plain_sequential.pt", tmp_path / "in.pt")
    result = run("sd-rename", path, "--rule", r"^0\.", "first.", "--drop", "*.bias", "-n", "-i")
    assert "  0.weight -> first.weight\n" in result.out and "  0.bias\n" in result.out
    assert path.read_bytes() == (FIXTURES / "prefix" / "plain_sequential.pt").read_bytes()


def test_collisions(rename):
    state = {"a.w": torch.ones(2), "b.w": torch.ones(2), "c.w": torch.zeros(2)}
    result, written = rename(state, "--rule", "^[ab]", "x")
    assert list(written) == ["x.w", "c.w"] and "same bits" in result.err
    result, written = rename(state, "--rule", "^[ac]", "x", status=2)
    assert "'a.w' and 'c.w'" in result.err and written is None
    _, written = rename(state, "--rule", "^a", "t", "--rule", "^c", "a", "--rule", "^t", "c")
    assert_holds(written, {"c.w": state["a.w"], "b.w": state["b.w"], "a.w": state["c.w"]})


@pytest.mark.parametrize("rule", [(r"^old\.", "new."), (r"^old\.(\d)\.(\w+)$", r"new.\1.\2")])
def test_metadata_follows_even_a_rule_that_names_whole_keys(rename, rule):
    _, written = rename(within("old", sequential()).state_dict(), "--rule", *rule)
    wanted = within("new", sequential()).state_dict()._metadata
    assert written._metadata["new.1"] == {"version": 2}
    assert all(written._metadata[path] == wanted[path] for path in ("", "new", "new.0", "new.3"))
    assert "old.1" not in written._metadata


def test_only_state_dicts_change(rename):
    state = sequential().state_dict()
    optimizer = {
        "state": {"0.weight": {"step": torch.tensor(1.0)}},
        "param_groups": [{"lr": 0.1, "params": ["0.weight"]}],
    }
    saved = {"epoch": 1, "model": state, "ema": dict(state), "optimizer": optimizer}
    _, written = rename(saved, "--rule", "^", "m.")
    assert list(written) == list(saved)
    assert list(written["model"]) == list(written["ema"]) == list(renamed(state, "m.{}".format))
    assert list(written["optimizer"]["state"]) == ["m.0.weight"]
    assert list(written["optimizer"]["state"]["m.0.weight"]) == ["step"]
    assert written["optimizer"]["param_groups"][0]["params"] == ["m.0.weight"]
    _, written = rename(saved, "--rule", "^", "m.", "--select", "ema")
    assert list(written["model"]) == list(state) != list(written["ema"])


def test_a_whole_model_is_refused(rename):
    result, written = rename(sequential(), "--rule", "^0", "a", status=2)
    assert "sd-convert --weights-only" in result.err and written is None


def test_it_needs_something_to_do(rename):
    assert "--like" in rename(sequential().state_dict(), status=2)[0].err
