"""Runs on the emulated CPU: reads pickled cases, and writes the outputs of each, or else its error as text."""

import pickle
import sys
from pathlib import Path

import onnx

import ferrule
from ferrule import onnx_backend


def run(model, inputs, optimize):
    try:
        return list(onnx_backend.prepare(onnx.load_from_string(model), optimize=optimize).run(inputs))
    except ferrule.Error as error:
        return str(error)


source, target = map(Path, sys.argv[1:])
target.write_bytes(pickle.dumps([run(*case) for case in pickle.loads(source.read_bytes())]))
