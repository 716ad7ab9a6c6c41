"""Models from MXNet's Gluon zoo, with random weights, and running saved models in MXNet."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np

# Each family, with the side of its images.
ZOO = {
    "resnet18_v1": 224,
    "resnet50_v2": 224,
    "mobilenet1.0": 224,
    "mobilenetv2_1.0": 224,
    "densenet121": 224,
    "inceptionv3": 299,
    "squeezenet1.1": 224,
    "vgg11_bn": 224,
    "alexnet": 224,
}

# The published models: their prefix in the folder of real models, an input shape and the largest input value.
REAL = {
    "mxnet_mtcnn/det1": ((1, 3, 240, 321), 1),
    "mxnet_mtcnn/det2": ((16, 3, 24, 24), 1),
    "mxnet_mtcnn/det3": ((4, 3, 48, 48), 1),
    "mxnet_plates/plates": ((1, 3, 240, 320), 255),
}


def export(network: Any, inputs: list[Any], prefix: Path) -> Path:
    """Gives every weight of a Gluon block a random value, the statistics too, and returns the symbol's file."""
    mx.random.seed(1)
    network.initialize(mx.init.Xavier(factor_type="in", magnitude=4))
    network.hybridize()
    network(*inputs)
    for name, weight in network.collect_params().items():
        if name.endswith(("bias", "beta", "mean", "gamma", "var", "alpha")):
            centre = name.endswith(("gamma", "var"))
            values = mx.nd.random.uniform(centre - 0.2, centre + 0.2, weight.shape, weight.dtype)
            weight.set_data(values.as_np_ndarray() if mx.is_np_array() else values)
    network.export(str(prefix))
    return Path(f"{prefix}-symbol.json")


def export_from_zoo(name: str, folder: Path) -> tuple[Path, tuple[int, ...]]:
    """The symbol's file, and the shape of its input."""
    shape = (1, 3, ZOO[name], ZOO[name])
    return export(mx.gluon.model_zoo.vision.get_model(name), [mx.nd.zeros(shape)], folder / name), shape


def bind(path: Path, inputs: Mapping[str, Any], *, fused: bool = False) -> Callable[[], list[Any]]:
    """Gives a function that runs a saved model in MXNet. `fused` lets oneDNN fuse its layers, which is faster."""
    symbol = mx.sym.load(str(path))
    (params,) = path.parent.glob(path.name.replace("symbol.json", "????.params"))
    arrays = {name.partition(":")[2]: array for name, array in mx.nd.load(str(params)).items()}
    arrays |= {name: mx.nd.array(values, dtype=values.dtype) for name, values in inputs.items()}
    if fused:
        symbol = symbol.get_backend_symbol("MKLDNN")
    shapes = symbol.infer_shape_partial(**{name: np.shape(values) for name, values in inputs.items()})[0]
    arrays |= {name: mx.nd.zeros(shape) for name, shape in zip(symbol.list_arguments(), shapes) if name not in arrays}
    executor = symbol.bind(mx.cpu(), arrays, grad_req="null", aux_states=arrays)
    return lambda: [output.asnumpy() for output in executor.forward()]
