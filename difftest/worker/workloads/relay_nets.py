"""ResNet and MobileNet from `relay.testing`, with seeded weights and a NumPy reference."""

from typing import Any

import numpy as np
import tvm
from tvm import relay
from tvm.relay import testing


def windows(x: Any, size: Any, attrs: Any, fill: float) -> Any:
    top, left, bottom, right = map(int, attrs.padding)
    padded = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)], constant_values=fill)
    every = np.lib.stride_tricks.sliding_window_view(padded, tuple(map(int, size)), (2, 3))
    return every[:, :, :: int(attrs.strides[0]), :: int(attrs.strides[1])]


def conv2d(attrs: Any, x: Any, w: Any) -> Any:
    """These nets have only plain and depthwise convolutions."""
    formula = "nchwij,ocij->nohw" if attrs.groups == 1 else "nchwij,coij->nchw"
    return np.einsum(formula, windows(x, w.shape[2:], attrs, 0), w, optimize=True)


def batch_norm(attrs: Any, x: Any, *weights: Any) -> Any:
    gamma, beta, mean, variance = (w[:, None, None] for w in weights)
    return (x - mean) / np.sqrt(variance + attrs.epsilon) * (gamma if attrs.scale else 1) + beta


NUMPY: dict[str, Any] = {
    "nn.conv2d": conv2d,
    "nn.batch_norm": batch_norm,
    "nn.max_pool2d": lambda attrs, x: windows(x, attrs.pool_size, attrs, -np.inf).max((4, 5)),
    "nn.global_avg_pool2d": lambda _, x: x.mean((2, 3), keepdims=True),
    "nn.batch_flatten": lambda _, x: x.reshape(len(x), -1),
    "nn.relu": lambda _, x: np.maximum(x, 0),
    "nn.dense": lambda _, x, w: x @ w.T,
    "nn.bias_add": lambda _, x, bias: x + bias,
    "add": lambda _, x, y: x + y,
    "nn.softmax": lambda _, x: np.exp(x) / np.exp(x).sum(1, keepdims=True),
}


class Net:
    """It returns its logits as well as its probabilities. The weights are constants of the module."""

    def __init__(self, net: Any) -> None:
        outputs = relay.Function(net.params, relay.Tuple([net.body.args[0], net.body]))
        self.main = relay.transform.InferType()(tvm.IRModule({"main": outputs}))["main"]
        self.rng = np.random.default_rng(0)
        shape = self.main.params[0].checked_type.concrete_shape
        # Each image has a colour of its own, which pooling does not average away.
        images = self.rng.normal(size=shape) + self.rng.normal(size=(*shape[:2], 1, 1))
        self.inputs = [images.astype("float32")]
        self.weights: dict[str, Any] = {}
        self.reference("float64")  # The first run draws the weights.

    def draw(self, name: str, shape: Any, x: Any) -> Any:
        """As training would, fit each batch norm to its operand `x`, so that no layer fades or explodes."""
        if name.endswith("weight"):
            return self.rng.normal(size=shape) * np.sqrt(2 / np.prod(shape[1:]))
        if name.endswith(("gamma", "moving_var")):
            return self.rng.uniform(0.5, 1.5, shape) * (x.var() if name.endswith("var") else 1)
        return self.rng.normal(size=shape) * 0.1 * (x.std() if name.endswith("mean") else 1)

    def reference(self, dtype: str) -> list[Any]:
        values = {self.main.params[0]: self.inputs[0].astype(dtype)}

        def visit(expr: Any) -> None:
            if isinstance(expr, relay.TupleGetItem):
                values[expr] = values[expr.tuple_value]
            elif isinstance(expr, relay.Call):
                for weight in (arg for arg in expr.args if arg not in values):
                    if (name := weight.name_hint) not in self.weights:
                        drawn = self.draw(name, weight.checked_type.concrete_shape, values[expr.args[0]])
                        self.weights[name] = drawn.astype("float32")
                    values[weight] = self.weights[name].astype(dtype)
                values[expr] = NUMPY[expr.op.name](expr.attrs, *(values[arg] for arg in expr.args))

        relay.analysis.post_order_visit(self.main, visit)
        return [values[output] for output in self.main.body.fields]

    def module(self) -> Any:
        main = relay.build_module.bind_params_by_name(self.main, self.weights)
        return relay.transform.InferType()(tvm.IRModule({"main": main}))


def resnet(small: bool) -> Net:
    if small:
        return Net(testing.resnet.resnet([1, 1], 2, [4, 4, 8], 10, (2, 3, 36, 36), bottle_neck=False))
    return Net(testing.resnet.get_net(2, 1000, num_layers=18))


def mobilenet(small: bool) -> Net:
    if small:
        return Net(testing.mobilenet.mobile_net(10, (2, 3, 32, 32), alpha=0.125, is_shallow=True))
    return Net(testing.mobilenet.mobile_net(1000, (2, 3, 224, 224)))
