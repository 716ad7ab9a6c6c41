"""Every op of the default context as a function, made from its schema.

    ops.Softmax(x, axis=0)
    ops.example.SoftShrink(x, lambda_=0.3)  # Another domain, once its plugin is loaded.

A call runs at once, except in a trace, a pass or a rule, where it adds a node. `output_count` asks for optional
outputs, and `seed` repeats a random op that runs at once. One output is returned alone, and several as a tuple.
"""

from typing import Any

from ferrule._functions import Domain

_default = Domain("")


def __getattr__(name: str) -> Any:
    return getattr(_default, name)


def __dir__() -> list[str]:
    return dir(_default)
