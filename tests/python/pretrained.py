"""Inputs for the pretrained image and text models, and their comparison with ONNX Runtime."""

import numpy as np

import ferrule
from support import assert_matches, onnxruntime_session


def feeds_for(graph, rng, batch=2, length=11):
    """An image, or rows of tokens of which all but the first may end in padding."""
    lengths = [length, *rng.integers(1, length + 1, batch - 1)]
    feeds = {
        "pixels": rng.standard_normal((1, 3, 224, 224), np.float32),
        "input_ids": rng.integers(0, 30_000, (batch, length)),
        "attention_mask": (np.arange(length) < np.c_[lengths]).astype(np.int64),
        "token_type_ids": rng.integers(0, 2, (batch, length)),
    }
    return {name: feeds[name] for name in graph.input_names}


def assert_matches_at(sizes, path, rng, **options):
    """One cached op serves every size."""
    graph = ferrule.load(path)
    op, session = ferrule.compile(graph, **options), onnxruntime_session(path)
    for size in sizes:
        feeds = feeds_for(graph, rng, *size)
        assert_matches(op.run(feeds), session.run(None, feeds), f"at {size}, outputs")
