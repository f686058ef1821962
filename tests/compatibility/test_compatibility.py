"""What earlier releases promised still holds. record.py records it."""

import re
import subprocess
from xml.etree import ElementTree

import pytest
import record
from support import BUILD, FIXTURES, ROOT, run

# Callers allocate these without recording a size, so they can never grow.
CALLER_OWNED = {"sd_error", "sd_check_totals"}


def broken_promises(old, new, where):
    """Objects may gain fields. Nothing else may change."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old:
            yield from broken_promises(old[name], new.get(name, "<absent>"), f"{where}/{name}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from broken_promises(*pair, f"{where}/{index}")
    elif (type(old), old) != (type(new), new):
        yield f"{where}: was {old!r}, is {new!r}"


each_release = pytest.mark.parametrize("release", record.RELEASES, ids=lambda path: path.name)
NEWEST_ABI = record.RELEASES[-1] / "libstatedict.abi"


@each_release
def test_the_recorded_commands(release):
    pairs = list(record.replay(release, BUILD))
    if release == record.RELEASES[-1]:
        tools = {source.stem for source in (ROOT / "tools").glob("sd-*.c")}
        assert {old["command"].split()[0] for old, _ in pairs if "json" in old} == tools
    assert all("status" in old for old, _ in pairs)
    assert [
        found for old, new in pairs for found in broken_promises(old, new, old["command"])
    ] == []


@pytest.mark.parametrize(
    "path",
    sorted(FIXTURES.glob("written_by_*/p*")),
    ids=lambda path: f"{path.parent.name}/{path.name}",
)
def test_what_a_release_wrote_opens_whole(path):
    plain = path.name.startswith("plain")
    origin = FIXTURES / ("prefix/plain.pt" if plain else "training/python_objects.pth.tar")
    assert run("sd-diff", origin, path, "--ignore-prefix", "--json").json["tensors_compared"] >= 10


def test_a_recipe_that_a_release_drafted_applies(tmp_path):
    recipe, out = FIXTURES / "written_by_0_2/draft.json", tmp_path / "out.pt"
    run("sd-convert", FIXTURES / "prefix/dataparallel.pt", "--recipe", recipe, "-o", out)
    run("sd-diff", out, FIXTURES / "prefix/plain.pt")


@pytest.fixture(scope="module")
def current_abi(tmp_path_factory):
    path = tmp_path_factory.mktemp("abi") / "current.abi"
    record.dump_abi(path)
    return path


def without_added_fields(current, baseline, output):
    """Cuts each struct back to the fields that it had, since structs may grow at their end.

    abidiff has a suppression for this, but it would hide every other change to such a struct too.
    """
    old = {
        struct.get("name"): struct
        for struct in ElementTree.parse(baseline).iter("class-decl")
        if len(struct) and struct.get("name") not in CALLER_OWNED
    }
    tree = ElementTree.parse(current)
    for struct in tree.iter("class-decl"):
        before = old.get(struct.get("name"))
        if before is not None and len(struct) > len(before):
            del struct[len(before) :]
            struct.set("size-in-bits", before.get("size-in-bits"))
    tree.write(output)
    return output


def abi_changes(baseline, current, folder):
    trimmed = without_added_fields(current, baseline, folder / "trimmed.abi")
    command = ["abidiff", "--no-added-syms", baseline, trimmed]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.stdout + done.stderr if done.returncode else ""


@each_release
def test_the_abi(release, current_abi, tmp_path):
    assert abi_changes(release / "libstatedict.abi", current_abi, tmp_path) == ""


def test_only_public_structs_are_promised(current_abi):
    for dump in NEWEST_ABI, current_abi:
        defined = {s.get("name") for s in ElementTree.parse(dump).iter("class-decl") if len(s)}
        assert {"sd_error", "sd_entry", "sd_open_options"} <= defined
        assert not defined & {"sd_checkpoint", "sd_tensor", "sd_diff"}


@pytest.mark.parametrize(
    "pattern, replacement, noticed",
    [
        (r"(name='SD_FLOAT16' value=)'3'", r"\1'99'", "SD_FLOAT16"),
        (r"sd_dict_find'", "sd_dict_gone'", "sd_dict_gone"),
        (r"(offset-in-bits=)'\d+'(>\s*<var-decl name='max_rel')", r"\1'8'\2", "max_rel"),
    ],
)
def test_a_break_of_the_abi_would_be_noticed(pattern, replacement, noticed, current_abi, tmp_path):
    baseline = tmp_path / "other.abi"
    baseline.write_text(re.sub(pattern, replacement, NEWEST_ABI.read_text()))
    assert noticed in abi_changes(baseline, current_abi, tmp_path)
