"""Answers a question with SmolLM2-135M-Instruct, and prints each token as it comes.

./dev peers python tools/make_models.py smollm2.q4
./dev peers python examples/generation/chat.py build/models/smollm2.q4.onnx "Why is the sky blue?"
"""

import argparse
import sys
import time
from itertools import islice, takewhile

from decoder import Stream
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import ferrule

TEMPLATE = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="an .onnx file")
    parser.add_argument("question")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a model on the hub")
    parser.add_argument("--tokens", type=int, default=200, help="the most to generate (default: %(default)s)")
    arguments = parser.parse_args()

    ferrule.load_plugin("contrib")
    stream = Stream(ferrule.compile(ferrule.load(arguments.model)))
    tokenizer = Tokenizer.from_pretrained(arguments.tokenizer)
    prompt, end = tokenizer.encode(TEMPLATE.format(arguments.question)).ids, tokenizer.token_to_id("<|im_end|>")

    text, start = DecodeStream(), time.perf_counter()
    for token in islice(takewhile(lambda token: token != end, stream.generate(prompt)), arguments.tokens):
        print(text.step(tokenizer, token) or "", end="", flush=True)  # A token may be only part of a character.
    print()
    print(f"{stream.length - len(prompt) + 1} tokens in {time.perf_counter() - start:.2f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
