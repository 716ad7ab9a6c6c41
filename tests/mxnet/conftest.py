import os

import pytest

# MXNet's oneDNN fusions, which are on by default, give wrong results for the plate detector.
os.environ.update(MXNET_SUBGRAPH_BACKEND="NONE", MXNET_STORAGE_FALLBACK_LOG_VERBOSE="0")


@pytest.fixture
def context(context):
    context.load_plugin("mxnet")
    return context
