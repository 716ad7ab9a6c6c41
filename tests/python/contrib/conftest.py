import pytest

import ferrule


@pytest.fixture(scope="package")
def contrib():
    context = ferrule.Context()
    context.load_plugin("contrib")
    return context
