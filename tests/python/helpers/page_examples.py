"""Running the examples of a page of the manual."""

import os
import re
import subprocess
import sys

from support import FIXTURES

# Only these two kinds of block are run. Commands that need a cluster or a GPU are marked "sh".
RUNNABLE = re.compile(r"^```(console|python)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def check_session(session, shell):
    """Each "$ command" must print the lines under it, in which "..." stands for any text."""
    for step in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]:
        command, _, shown = step.replace("\\\n", "").partition("\n")
        printed = shell("bash", "-c", command.replace("./run sd-", "sd-")).stdout
        pattern = ".*".join(
            re.escape(part) for part in re.split(r"^\.\.\.\n|\.\.\.", shown, flags=re.MULTILINE)
        )
        assert re.fullmatch(pattern, printed, re.DOTALL), f"$ {command}\n{printed}"


def check_page(page, folder, tools, **environment):
    (folder / "fixtures").symlink_to(FIXTURES)
    environment = {**os.environ, **environment, "PATH": f"{tools}:{os.environ['PATH']}"}

    def shell(*command):
        merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.run(command, cwd=folder, env=environment, **merged)

    # A page's Python runs first, as one program, since it makes the files that the commands use.
    blocks = RUNNABLE.findall(page.read_text())
    program = shell(
        sys.executable, "-c", "\n".join(code for kind, code in blocks if kind == "python")
    )
    assert program.returncode == 0, program.stdout
    for kind, session in blocks:
        if kind == "console":
            check_session(session, shell)
