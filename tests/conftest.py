import json
import os
import zlib
from pathlib import Path

import numpy as np
import pytest

import ferrule

pytest.register_assert_rewrite("support")


def pytest_terminal_summary(terminalreporter):
    """Logs what was skipped, for tools/skipped_tests.py."""
    if folder := os.environ.get("FERRULE_SKIP_LOGS"):
        skipped = terminalreporter.stats.get("skipped", [])
        reasons = {report.nodeid: report.longrepr[2].removeprefix("Skipped: ") for report in skipped}
        Path(folder, f"pytest-{os.getpid()}.json").write_text(json.dumps(reasons))


@pytest.fixture
def rng(request):
    """A generator whose seed follows from the test's name."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture
def context():
    """A fresh context, so that the plugins that a test loads do not reach other tests."""
    return ferrule.Context()
