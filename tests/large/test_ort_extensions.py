"""The library of onnxruntime-extensions, as PyPI has it, through the plugin ort_ops."""

import numpy as np
import onnx
import onnxruntime
import onnxruntime_extensions
import pytest
from onnx import helper

import ferrule
from make_models import minilm_file
from support import assert_matches, load

TEXTS = ["A ferrule holds the bristles of a brush.", "Größe, naïve café: 3.14 and 東京!", "word " * 60]


@pytest.fixture(scope="module")
def text_to_embeddings():
    """MiniLM, after a tokenizer that gives its three inputs."""
    model = onnx.load(minilm_file())
    vocabulary = minilm_file("vocab.txt").read_text()
    names = ["input_ids", "token_type_ids", "attention_mask"]
    tokens = [f"{name}.row" for name in names]
    nodes = [
        helper.make_node(
            "BertTokenizer", ["text"], tokens, domain="ai.onnx.contrib", vocab_file=vocabulary, strip_accents=1
        )
    ]
    nodes += [helper.make_node("Unsqueeze", [row], [name], axes=[0]) for row, name in zip(tokens, names)]
    graph = model.graph
    text = helper.make_tensor_value_info("text", onnx.TensorProto.STRING, [1])
    graph = helper.make_graph([*nodes, *graph.node], "embed", [text], graph.output, graph.initializer)
    imports = [*model.opset_import, helper.make_opsetid("ai.onnx.contrib", 1)]
    return helper.make_model(graph, opset_imports=imports, ir_version=model.ir_version)


def test_one_graph_goes_from_text_to_embeddings(text_to_embeddings):
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(onnxruntime_extensions.get_library_path())
    session = onnxruntime.InferenceSession(text_to_embeddings.SerializeToString(), options)
    context = ferrule.Context()
    context.load_plugin("ort_ops")
    context.load_plugin(onnxruntime_extensions.get_library_path())
    op = ferrule.compile(load(text_to_embeddings, context))
    for text in TEXTS:
        feeds = {"text": np.array([text], object)}
        expected = session.run(None, feeds)
        assert expected[0].shape[1] > 8
        assert_matches(op.run(feeds), expected)
