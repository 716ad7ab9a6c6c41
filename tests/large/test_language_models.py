"""Decoders and an encoder, in each form that ONNX Runtime's tools give them, against ONNX Runtime."""

import subprocess
import sys
from itertools import islice

import numpy as np
import onnx
import pytest
from onnx.helper import make_tensor_value_info
from tokenizers import Tokenizer

import ferrule
from language_models import CONVERSIONS, DISTILGPT2, ORIGINALS, SMOLLM2
from make_models import MINILM, model_file
from support import ROOT, assert_close, onnxruntime_session

sys.path.append(str(ROOT / "examples" / "generation"))
from decoder import PAST, Stream

# As shares of the largest output. Where activations are rounded to bytes, a last bit can move one by a whole step.
TOLERANCES = {"float16": 1e-2, "int8": 0.1, "smollm2.q4": 0.05, "": 1e-4}
FORMS = [*ORIGINALS, *CONVERSIONS, "minilm"]
DECODERS = [name for name in FORMS if name.startswith(("smollm2", "distilgpt2"))]
HEAD_SIZE = 64  # Both decoders have it. The model builder leaves that dim open in the inputs.
TEXT = "The history of the bicycle begins in the early nineteenth century, when"


def assert_within_tolerance(name, actual, expected):
    tolerance = next(share for word, share in TOLERANCES.items() if word in name)
    assert_close(actual, expected, rtol=0, atol=tolerance * float(np.abs(expected).max()))


@pytest.fixture
def compiled(name, context):
    context.load_plugin("contrib")
    return ferrule.compile(ferrule.load(model_file(name), context=context))


def reference(name, model):
    """It takes one of ONNX Runtime's optimisations to keep its int8 sums from saturating."""
    return onnxruntime_session(model, optimize="int8" in name)


def unrounded(name):
    """The model without `accuracy_level`, by which MatMulNBits may round activations to bytes."""
    model = onnx.load(model_file(name))
    for attribute in (a for node in model.graph.node for a in node.attribute if a.name == "accuracy_level"):
        attribute.i = 0
    return model


def tokens_for(name):
    return Tokenizer.from_pretrained(SMOLLM2 if "smollm2" in name else DISTILGPT2).encode(TEXT).ids


def greedy_steps(session, tokens, dtype):
    """The inputs and outputs of each step, with the cache passed by hand."""
    inputs = {value.name: value.shape for value in session.get_inputs()}
    past = {name: np.zeros((1, dims[1], 0, HEAD_SIZE), dtype) for name, dims in inputs.items() if name.startswith(PAST)}
    start = 0
    while True:
        end = start + len(tokens)
        feeds = {"input_ids": [tokens], "attention_mask": [[1] * end], "position_ids": [range(start, end)]}
        feeds = {k: np.array(v) for k, v in feeds.items() if k in inputs} | past
        logits, *present = results = session.run(None, feeds)
        yield feeds, results
        tokens, start, past = [int(logits[0, -1].argmax())], end, dict(zip(past, present, strict=False))


# SmolLM2's activations have outliers, so under one scale for each array a last bit grows. The next test has that form.
@pytest.mark.parametrize("name", [name for name in DECODERS if name != "smollm2.int8"])
def test_a_decoder_matches_step_by_step(name, compiled):
    tokens = tokens_for(name)
    exact = name.endswith(("cached", "optimized"))
    stream, dtype = Stream(compiled, capacity=32), compiled.graph.inputs[-1].dtype
    # Two runs that round soon round differently, so a reference that rounded would add an error of its own.
    session = reference(name, unrounded(name) if name == "smollm2.q4" else model_file(name))
    for _, results in islice(greedy_steps(session, tokens, dtype), 64 if exact else 6):
        logits, expected = stream.read(tokens), results[0][0, -1]
        assert_within_tolerance(name, logits, expected)
        tokens = [int(expected.argmax())]
        assert not exact or [logits.argmax()] == tokens
    assert compiled.plan_count == 2  # For the prompt, and for all of the tokens after it.


@pytest.mark.parametrize("name", ["smollm2.int8", "smollm2.q4", "distilgpt2.int8"])
def test_a_decoder_that_rounds_matches_as_float32_does_from_one_rounding_to_the_next(name, context):
    """Each node that rounds is given the reference's value, so that a last bit cannot grow."""
    context.load_plugin("contrib")
    model = onnx.load(model_file(name))
    rounding = [node for node in model.graph.node if node.op_type in {"DynamicQuantizeLinear", "MatMulNBits"}]
    values = list(dict.fromkeys(node.input[0] for node in rounding))
    model.graph.output.extend(make_tensor_value_info(value, onnx.TensorProto.FLOAT, None) for value in values)
    session = reference(name, model)
    model.graph.input.extend(make_tensor_value_info(f"given {value}", onnx.TensorProto.FLOAT, None) for value in values)
    for node in rounding:
        node.input[0] = f"given {node.input[0]}"
    op = ferrule.compile(ferrule.load(model.SerializeToString(), context=context))

    for feeds, results in islice(greedy_steps(session, tokens_for(name), np.float32), 3):
        given = {f"given {value}": array for value, array in zip(values, results[-len(values) :], strict=True)}
        for actual, expected in zip(op.run(feeds | given), results, strict=True):
            assert_within_tolerance("float32", actual.numpy(), expected)


@pytest.mark.parametrize("name", [name for name in FORMS if name.startswith("minilm")])
def test_an_encoder_matches_on_a_padded_batch(name, compiled):
    tokenizer = Tokenizer.from_pretrained(MINILM)
    tokenizer.enable_padding()
    batch = tokenizer.encode_batch([TEXT, "A short one."])
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    feeds = {name: np.array([getattr(each, field) for each in batch]) for name, field in fields.items()}
    (expected,) = reference(name, model_file(name)).run(None, feeds)
    assert_within_tolerance(name, compiled.run(feeds)[0].numpy(), expected)


def test_the_example_answers_a_question():
    script, question = ROOT / "examples" / "generation" / "chat.py", "What is the capital of France?"
    command = [sys.executable, script, model_file("smollm2.q4"), question]
    assert "Paris" in subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
