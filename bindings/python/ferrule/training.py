"""Training: a model, a loss and an optimizer, as one cached op that updates the weights in place."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from ferrule import _options
from ferrule._array import Array
from ferrule._context import Path
from ferrule._graph import Graph
from ferrule._options import Pass
from ferrule._run import compile

__all__ = ["SGD", "Adam", "CrossEntropy", "MeanSquaredError", "Trainer"]

_LOSS_SCALE = "optimizer.loss_scale"


@dataclass(frozen=True)
class SGD:
    """Gradient descent, with momentum unless that is 0. The weight decay is added to the gradient."""

    learning_rate: float
    momentum: float = 0.0
    nesterov: bool = False  # Whether the momentum is Nesterov's.
    weight_decay: float = 0.0

    @property
    def name(self) -> str:
        """The optimizer's name in the options of the pass `train`."""
        return "momentum" if self.momentum else "sgd"


@dataclass(frozen=True)
class Adam:
    """Adam. The weight decay is decoupled, as in AdamW."""

    learning_rate: float = 1e-3
    beta1: float = 0.9  # The decay rate of the gradient's running mean.
    beta2: float = 0.999  # The decay rate of the squared gradient's running mean.
    epsilon: float = 1e-8
    weight_decay: float = 0.0
    name: ClassVar[str] = "adam"  # The optimizer's name in the options of the pass `train`.


@dataclass(frozen=True)
class _Loss:
    of: str = ""  # The prediction; by default the model's first output.
    target: str = "target"  # The name of the input that is added for the right answers.
    kind: ClassVar[str]


class CrossEntropy(_Loss):
    """The cross entropy of scores, of the shape `[batch, classes, ...]`, against int64 class indices.

    If the output declares a cross entropy of its own, as MXNet's SoftmaxOutput does, that one is used.
    """

    kind = "cross_entropy"


class MeanSquaredError(_Loss):
    """The mean of the squared differences between the prediction and the target."""

    kind = "mean_squared_error"


class _Declared(_Loss):
    kind = "declared"


class Trainer:
    """Trains the constants of `model` that `weights` names. It serves one thread at a time.

    Args:
        loss: A loss to add, or the name of the model's value that is the loss. If that value is an output which
            declares a loss, the declared loss is used.
        training_mode: Whether Dropout drops, and BatchNormalization uses and tracks the batch's statistics.
        precision: "bfloat16" or "float16" to compute products in that dtype. The weights stay in float32.
            In float16 the loss is scaled dynamically, so that small gradients do not vanish.
        passes: The passes to run on the training graph, such as "data_parallel".
    """

    def __init__(
        self,
        model: Graph,
        weights: Iterable[str],
        loss: CrossEntropy | MeanSquaredError | str,
        optimizer: SGD | Adam,
        *,
        training_mode: bool = True,
        precision: str | None = None,
        passes: Iterable[Pass] = (),
        device: str = "cpu",
        threads: int = 0,
    ) -> None:
        """Adds the loss, the gradients and the optimizer's update to the model, and compiles the result."""
        self._model, graph, weights = model, model, _options.names(weights)
        added = _Declared(loss) if isinstance(loss, str) and f"training.loss.{loss}" in model.metadata else loss
        if not isinstance(added, str):
            request: Pass = ("append_loss", asdict(added) | {"kind": added.kind})
            graph = model.optimize([request], default_passes=False, parameters=weights)
        loss = added if isinstance(added, str) else graph.output_names[-1]
        options = {"loss": loss, "wrt": weights, "optimizer": optimizer.name, "training_mode": training_mode}
        steps: list[Pass] = [("mixed_precision", {"dtype": precision})] if precision else []
        steps += [("train", options | asdict(optimizer)), *([passes] if isinstance(passes, str) else passes)]
        self.op = compile(graph, passes=steps, outputs=[loss], parameters=weights, device=device, threads=threads)
        self.state = self.op.create_state()
        self._scales_loss = _LOSS_SCALE in self.op.parameter_names

    def step(self, *inputs: Any, seed: int | None = None) -> float:
        """Takes one step on a batch, given in order or as one mapping, and returns the loss before it."""
        given = inputs[0] if len(inputs) == 1 and isinstance(inputs[0], Mapping) else inputs
        first_scale = scale = self.loss_scale
        while True:
            loss = float(self.op.run(given, state=self.state, seed=seed)[0].numpy().sum())
            if not self._scales_loss or self.state["optimizer.steps_since_overflow"].numpy() > 0:
                return loss
            # A gradient overflowed, so the run changed only the scale. The batch is tried again while that falls.
            if self.loss_scale == scale:
                self.state[_LOSS_SCALE] = first_scale
                warnings.warn("the step is skipped: its gradients are not finite at any loss scale", stacklevel=2)
                return loss
            scale = self.loss_scale

    @property
    def loss_scale(self) -> float:
        """The present factor of dynamic loss scaling, which is 1 unless the model computes in float16."""
        return float(self.state[_LOSS_SCALE].numpy()) if self._scales_loss else 1.0

    @property
    def learning_rate(self) -> float:
        """The learning rate of the next step. Set it to follow a schedule."""
        return float(self.state["optimizer.learning_rate"].numpy())

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self.state["optimizer.learning_rate"] = rate

    def model(self) -> Graph:
        """The model as it was given, with the present weights and running statistics."""
        return self.op.export(self._model, self.state)

    def save(self, path: Path, **options: Any) -> None:
        """Saves `model()`. The file is replaced in one step, so a job that dies leaves the last one whole."""
        self.model().save(path, **options)

    def checkpoint(self) -> dict[str, Array]:
        """Copies of all that a step changes, the optimizer's arrays included."""
        return self.state._values()

    def restore(self, checkpoint: Mapping[str, Any]) -> None:
        """Continues from the arrays that `checkpoint` returned."""
        for name, value in checkpoint.items():
            self.state[name] = value
