import sys

import pytest


@pytest.fixture(autouse=True)
def seeded():
    """A test's random weights must not depend on which tests ran before it."""
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)
