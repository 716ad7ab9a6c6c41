import pytest

from freeze_abi import RELEASES
from support import BUILD


@pytest.fixture(params=sorted(RELEASES.glob("v[0-9]*")), ids=lambda folder: folder.name, scope="session")
def release(request):
    """The folder of each released ABI."""
    return request.param


@pytest.fixture(scope="session")
def next_build():
    """The folder of the host that is one version ahead, with its headers."""
    return BUILD / "tests" / "abi" / "next"
