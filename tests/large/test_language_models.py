"""Decoders and an encoder, in each form that ONNX Runtime's tools give them, against ONNX Runtime."""

import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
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
TEXT = "The history of the bicycle begins in the early nineteenth century, when"


def assert_within_tolerance(name, actual, expected):
    tolerance = next(share for word, share in TOLERANCES.items() if word in name)
    print(name, np.abs(actual.astype(float) - expected).max() / np.abs(expected).max())
    assert_close(actual, expected, rtol=0, atol=tolerance * float(np.abs(expected).max()))


@pytest.fixture
def compiled(name, context):
    context.load_plugin("contrib")
    return ferrule.compile(ferrule.load(model_file(name), context=context))


def greedy_steps(session, tokens, dtype):
    """The logits of each step, with the cache passed by hand."""
    inputs = {value.name: value.shape for value in session.get_inputs()}
    past = {name: np.zeros((1, dims[1], 0, dims[3]), dtype) for name, dims in inputs.items() if name.startswith(PAST)}
    start = 0
    while True:
        end = start + len(tokens)
        feeds = {"input_ids": [tokens], "attention_mask": [[1] * end], "position_ids": [range(start, end)]}
        logits, *present = session.run(None, {k: np.array(v) for k, v in feeds.items() if k in inputs} | past)
        yield logits[0, -1]
        tokens, start, past = [int(logits[0, -1].argmax())], end, dict(zip(past, present, strict=True))


@pytest.mark.parametrize("name", [name for name in FORMS if not name.startswith("minilm")])
def test_a_decoder_matches_step_by_step(name, compiled):
    tokens = Tokenizer.from_pretrained(SMOLLM2 if "smollm2" in name else DISTILGPT2).encode(TEXT).ids
    exact = name.endswith(("cached", "optimized"))
    stream, dtype = Stream(compiled, capacity=32), compiled.graph.inputs[-1].dtype
    for expected in islice(greedy_steps(onnxruntime_session(model_file(name)), tokens, dtype), 64 if exact else 6):
        logits = stream.read(tokens)
        assert_within_tolerance(name, logits, expected)
        tokens = [int(expected.argmax())]
        assert not exact or [logits.argmax()] == tokens
    assert compiled.plan_count == 2  # For the prompt, and for all of the tokens after it.


@pytest.mark.parametrize("name", [name for name in FORMS if name.startswith("minilm")])
def test_an_encoder_matches_on_a_padded_batch(name, compiled):
    tokenizer = Tokenizer.from_pretrained(MINILM)
    tokenizer.enable_padding()
    batch = tokenizer.encode_batch([TEXT, "A short one."])
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    feeds = {name: np.array([getattr(each, field) for each in batch]) for name, field in fields.items()}
    (expected,) = onnxruntime_session(model_file(name)).run(None, feeds)
    assert_within_tolerance(name, compiled.run(feeds)[0].numpy(), expected)


def test_the_example_answers_a_question():
    script, question = ROOT / "examples" / "generation" / "chat.py", "What is the capital of France?"
    command = [sys.executable, script, model_file("smollm2.q4"), question]
    assert "Paris" in subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
