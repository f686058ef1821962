"""The manual is complete, and its examples print what they say."""

import os
import re
import subprocess
import sys

import pytest
from support import BUILD, FIXTURES, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Only these two kinds of block are run. Commands that need a cluster or a GPU are marked "sh".
RUNNABLE = re.compile(r"^```(console|python)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def test_every_public_function_is_in_a_man_page():
    headers = "".join(map(lambda path: path.read_text(), ROOT.glob("libstatedict/include/*/*.h")))
    declared = set(re.findall(r"^SD_API\b[^;(]*\b(sd_\w+)\(", headers, re.MULTILINE))
    described = set()
    for page in ROOT.glob("man/*.3"):
        description = page.read_text().partition(".Sh DESCRIPTION")[2]
        described |= set(re.findall(r"\bFn (sd_\w+)", description))
    assert "sd_dict_find" in declared and described == declared


def test_cross_references_lead_somewhere():
    for page in ROOT.glob("man/*"):
        for name, section in re.findall(
            r"^\.Xr (sd-\S+|\S*statedict\S*) (\d)", page.read_text(), re.MULTILINE
        ):
            assert (ROOT / f"man/{name}.{section}").exists(), page
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), page


def check_session(session, shell):
    """Each "$ command" must print the lines under it, in which "..." stands for any text."""
    for step in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]:
        command, _, shown = step.replace("\\\n", "").partition("\n")
        printed = shell("bash", "-c", command.replace("./run sd-", "sd-")).stdout
        pattern = ".*".join(
            re.escape(part) for part in re.split(r"^\.\.\.\n|\.\.\.", shown, flags=re.MULTILINE)
        )
        assert re.fullmatch(pattern, printed, re.DOTALL), f"$ {command}\n{printed}"


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if RUNNABLE.search(page.read_text())],
    ids=lambda page: page.name,
)
def test_the_examples(page, tmp_path):
    (tmp_path / "fixtures").symlink_to(FIXTURES)
    environment = {**os.environ, "PATH": f"{BUILD / 'bin'}:{os.environ['PATH']}"}

    def shell(*command):
        merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.run(command, cwd=tmp_path, env=environment, **merged)

    # A page's Python runs first, as one program, since it makes the files that the commands use.
    blocks = RUNNABLE.findall(page.read_text())
    program = shell(
        sys.executable, "-c", "\n".join(code for kind, code in blocks if kind == "python")
    )
    assert program.returncode == 0, program.stdout
    for kind, session in blocks:
        if kind == "console":
            check_session(session, shell)
