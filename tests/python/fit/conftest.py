import pytest
from support import run, save


@pytest.fixture
def like(tmp_path):
    """Saves a source and a target, and makes out.pt of them."""

    def like(source, target, *args, status=0):
        save(source, tmp_path / "in.pt")
        save(target, tmp_path / "target.pt")
        (tmp_path / "out.pt").unlink(missing_ok=True)
        arguments = ["in.pt", "--like", "target.pt", "-o", "out.pt", *args]
        return run("sd-rename", *arguments, status=status, cwd=tmp_path)

    return like


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.pt"
