"""One stream of tokens through a decoder model, whose key/value cache stays in a state handle."""

from collections.abc import Iterator, Sequence

import numpy as np

import ferrule

PAST, PRESENT = "past_key_values", "present"


class Stream:
    """Any number of streams may share `op`. It takes `input_ids`, `attention_mask` and perhaps `position_ids`."""

    def __init__(self, op: ferrule.CachedOp, capacity: int = 256) -> None:
        self.op, self.state, self.length = op, op.create_state(), 0
        self.takes_positions = any(value.name == "position_ids" for value in op.graph.inputs)
        for value in op.graph.outputs:
            if value.name.startswith(PRESENT):
                assert value.shape is not None
                _, heads, _, size = value.shape  # Some exporters leave these open in the inputs.
                past = value.name.replace(PRESENT, PAST)
                self.state.tie(value.name, past, np.zeros((1, heads, 0, size), value.dtype))
                self.state.reserve(past, axis=2, capacity=capacity)

    def read(self, tokens: Sequence[int]) -> np.ndarray:
        """Takes in more tokens, and gives the logits of the one after them."""
        end = self.length + len(tokens)
        feeds = {"input_ids": np.array([tokens], np.int64), "attention_mask": np.ones((1, end), np.int64)}
        if self.takes_positions:
            feeds["position_ids"] = np.arange(self.length, end)[None]
        logits = self.op.run(feeds, state=self.state)[0]
        self.length = end
        return np.asarray(np.asarray(logits)[0, -1])

    def generate(self, prompt: Sequence[int]) -> Iterator[int]:
        """The likeliest token each time, without end."""
        while True:
            prompt = [int(self.read(prompt).argmax())]
            yield prompt[0]
