"""Write whole MXNet models with seeded random weights as test cases.

Usage: python mxnet_zoo.py OUT_DIR [NAME ...]

Needs Python 3.8 to 3.11, a C compiler (for GluonNLP) and:
    mxnet==1.9.1 numpy==1.23.5 gluonnlp==0.10.0 gluoncv==0.10.5.post0
Nothing is downloaded. Expected values come from MXNet running the saved files.
"""

from __future__ import annotations

import json
import os
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import gluoncv
import gluonnlp
import mxnet as mx
import numpy as np
from mxnet.gluon.model_zoo import vision
from mxnet.symbol import Symbol
from numpy.random import Generator

# The default oneDNN graph fusion gives wrong results on some residual networks.
os.environ["MXNET_SUBGRAPH_BACKEND"] = "NONE"

Arrays = dict[str, np.ndarray]
Params = dict[str, mx.nd.NDArray]


@dataclass
class Model:
    """A network, its declared input shapes and the inputs of two runs."""

    about: str
    net: mx.gluon.HybridBlock | Symbol
    shapes: dict[str, list[int | str]]
    runs: list[Arrays]
    atol: float = 1e-4


def sample_images(rng: Generator, batch: int, channels: int, height: int, width: int) -> np.ndarray:
    """Sample NCHW noise at several scales, so that it survives average pooling."""
    total = np.zeros((batch, channels, height, width))
    for patch_size in (1, 5, 17, 61):
        coarse = rng.normal(
            0, 0.5, (batch, channels, height // patch_size + 1, width // patch_size + 1)
        )
        total += coarse.repeat(patch_size, 2).repeat(patch_size, 3)[:, :, :height, :width]
    return total


def make_image_model(
    rng: Generator,
    about: str,
    net: mx.gluon.HybridBlock | Symbol,
    *input_shapes: tuple[int, int, int, int],
    atol: float = 1e-4,
) -> Model:
    """Sample a batch for each NCHW shape; dimensions that differ between them are dynamic."""
    axes = zip(("batch", "channels", "height", "width"), *input_shapes)
    shape = [first if first == second else name for name, first, second in axes]
    return Model(
        about,
        net,
        {"data": shape},
        [{"data": sample_images(rng, *input_shape)} for input_shape in input_shapes],
        atol,
    )


def build_resnet18_v2(rng: Generator) -> Model:
    net = vision.resnet18_v2(classes=100)
    about = "Pre-activation ResNet-18 whose first batch norm has no scale."
    return make_image_model(rng, about, net, (1, 3, 64, 64), (3, 3, 96, 80))


def build_mobilenet_v2(rng: Generator) -> Model:
    net = vision.mobilenet_v2_0_5(classes=100)
    about = "MobileNetV2: depthwise convolutions and clipped activations."
    return make_image_model(rng, about, net, (1, 3, 96, 96), (3, 3, 112, 80))


def build_squeezenet(rng: Generator) -> Model:
    net = vision.squeezenet1_0(classes=100)
    about = "SqueezeNet 1.0: max pooling that rounds its output size up."
    return make_image_model(rng, about, net, (1, 3, 224, 224), (2, 3, 224, 224))


def build_inception_v3(rng: Generator) -> Model:
    net = vision.inception_v3(classes=100)
    about = "Inception v3: parallel branches, 1x7 kernels and padded average pooling."
    return make_image_model(rng, about, net, (1, 3, 299, 299), (2, 3, 299, 299))


def build_bert_tiny(rng: Generator) -> Model:
    encoder = gluonnlp.model.BERTEncoder(
        num_layers=2, units=32, hidden_size=64, max_length=64, num_heads=4, dropout=0.1
    )
    net = gluonnlp.model.BERTModel(
        encoder, 200, 2, units=32, embed_size=32, use_decoder=False, use_classifier=False
    )
    runs = [
        {
            "data0": rng.integers(0, 200, (len(valid_lengths), seq)),
            "data1": np.arange(seq) >= np.array(valid_lengths)[:, None] // 2,
            "data2": np.array(valid_lengths),
        }
        for seq, valid_lengths in ((16, [13]), (9, [9, 4, 7]))
    ]
    about = (
        "GluonNLP BERT: token ids, token types and valid length give sequence and pooled output."
    )
    shapes = {"data0": ["batch", "seq"], "data1": ["batch", "seq"], "data2": ["batch"]}
    return Model(about, net, shapes, runs)


class LanguageModel(mx.gluon.HybridBlock):
    """Embedding, two fused LSTM layers and a decoder; the caller carries the state."""

    def __init__(self) -> None:
        super().__init__()
        with self.name_scope():
            self.embed = mx.gluon.nn.Embedding(120, 24)
            self.lstm = mx.gluon.rnn.LSTM(32, num_layers=2, dropout=0.2, input_size=24)
            self.decode = mx.gluon.nn.Dense(120, flatten=False)

    def hybrid_forward(self, F: ModuleType, tokens: Symbol, h: Symbol, c: Symbol) -> list[Symbol]:
        hidden, state = self.lstm(self.embed(tokens), [h, c])
        return [F.log_softmax(self.decode(hidden)), *state]


def build_lstm_language_model(rng: Generator) -> Model:
    runs = [
        {
            "data0": rng.integers(0, 120, (seq, batch)),
            "data1": rng.normal(0, 0.5, (2, batch, 32)),
            "data2": rng.normal(0, 0.5, (2, batch, 32)),
        }
        for seq, batch in ((12, 1), (7, 3))
    ]
    about = "Time-major language model on the fused RNN operator, with state in and out."
    shapes = {"data0": ["seq", "batch"], "data1": [2, "batch", 32], "data2": [2, "batch", 32]}
    return Model(about, LanguageModel(), shapes, runs)


def build_ssd(rng: Generator) -> Model:
    net = gluoncv.model_zoo.get_model("ssd_300_mobilenet0.25_voc", pretrained_base=False)
    net.set_nms(nms_thresh=0.45, nms_topk=100, post_nms=30)
    about = "GluonCV SSD with anchors, box decoding and box_nms in the graph."
    return make_image_model(rng, about, net, (1, 3, 160, 160), (2, 3, 192, 256), atol=5e-3)


def build_yolo_v3(rng: Generator) -> Model:
    net = gluoncv.model_zoo.get_model("yolo3_mobilenet0.25_voc", pretrained_base=False)
    net.set_nms(nms_thresh=0.45, nms_topk=100, post_nms=30)
    about = "GluonCV YOLOv3 with upsampling, box decoding and box_nms in the graph."
    return make_image_model(rng, about, net, (1, 3, 96, 96), (2, 3, 128, 160), atol=5e-3)


def build_module_classifier(rng: Generator) -> Model:
    x = mx.sym.var("data")
    for filter_count, activation, pool in ((16, "relu", "max"), (32, "tanh", "avg")):
        x = mx.sym.Convolution(x, kernel=(5, 5), pad=(1, 1), num_filter=filter_count)
        x = mx.sym.Activation(mx.sym.BatchNorm(x), act_type=activation)
        x = mx.sym.LRN(x, nsize=5, alpha=0.1)
        x = mx.sym.Pooling(x, pool_type=pool, kernel=(3, 3), stride=(2, 2))
    x = mx.sym.Activation(mx.sym.FullyConnected(x, num_hidden=64), act_type="relu")
    x = mx.sym.FullyConnected(mx.sym.Dropout(x, p=0.5), num_hidden=10)
    net = mx.sym.SoftmaxOutput(x, name="softmax")
    about = "Module checkpoint ending in SoftmaxOutput; its label argument is never fed."
    return make_image_model(rng, about, net, (1, 1, 28, 28), (4, 1, 28, 28))


def build_face_embedding(rng: Generator) -> Model:
    def add_conv_batch_norm(
        x: Symbol, filter_count: int, kernel: int, stride: int = 1, groups: int = 1
    ) -> Symbol:
        window = {"kernel": (kernel,) * 2, "stride": (stride,) * 2, "pad": (kernel // 2,) * 2}
        x = mx.sym.Convolution(x, num_filter=filter_count, num_group=groups, no_bias=True, **window)
        return mx.sym.BatchNorm(x, fix_gamma=False)

    def add_prelu(x: Symbol, name: str) -> Symbol:
        return mx.sym.LeakyReLU(x, act_type="prelu", name=f"prelu_{name}")

    x = add_prelu(
        add_conv_batch_norm((mx.sym.var("data") - 127.5) * 0.0078125, 16, 3, stride=2), "stem"
    )
    for block, stride in enumerate((2, 1, 2, 1, 2, 1)):
        y = add_prelu(add_conv_batch_norm(x, 48, 1), f"expand{block}")
        y = add_conv_batch_norm(
            add_prelu(add_conv_batch_norm(y, 48, 3, stride, groups=48), f"depthwise{block}"), 24, 1
        )
        x = x + y if stride == 1 else y
    x = mx.sym.Convolution(x, num_filter=24, num_group=24, kernel=(7, 7), no_bias=True)
    x = mx.sym.BatchNorm(mx.sym.FullyConnected(x, num_hidden=64), fix_gamma=True, eps=2e-5)
    about = "Face embedding: PReLU, a stored gamma that fix_gamma overrides, and L2Normalization."
    runs = [{"data": 127.5 + 40 * sample_images(rng, batch, 3, 112, 112)} for batch in (1, 4)]
    return Model(about, mx.sym.L2Normalization(x), {"data": ["batch", 3, 112, 112]}, runs)


BUILDERS: dict[str, Callable[[Generator], Model]] = {
    "resnet18-v2": build_resnet18_v2,
    "mobilenet-v2": build_mobilenet_v2,
    "squeezenet": build_squeezenet,
    "inception-v3": build_inception_v3,
    "bert-tiny": build_bert_tiny,
    "lstm-language-model": build_lstm_language_model,
    "ssd": build_ssd,
    "yolo-v3": build_yolo_v3,
    "module-classifier": build_module_classifier,
    "face-embedding": build_face_embedding,
}


def sample_parameter(rng: Generator, name: str, shape: tuple[int, ...], gain: float) -> np.ndarray:
    """Sample a parameter at the scale typical of its kind in a trained network."""
    if "prelu" in name:
        return rng.uniform(0.05, 0.5, shape)
    if name.endswith(("gamma", "var")):
        return rng.uniform(0.6, 1.2, shape)
    if name.endswith("beta"):
        return rng.normal(0.7, 0.3, shape)  # Mostly positive: rounding errors stay small.
    if len(shape) == 1:
        return rng.normal(0, 0.1, shape)
    return rng.normal(0, np.sqrt(gain / np.prod(shape[1:])), shape)


def bind_executor(
    symbol: Symbol, args: Params, aux: Params, inputs: Arrays
) -> mx.executor.Executor:
    """Bind parameters and inputs; any other argument, such as a label, stays zero."""
    values = {**args, **{name: mx.nd.array(value) for name, value in inputs.items()}}
    shapes = {name: value.shape for name, value in values.items()}
    executor = symbol.simple_bind(mx.cpu(), grad_req="null", **shapes)
    executor.copy_params_from(values, aux)
    return executor


def calibrate_batch_norms(
    rng: Generator, symbol: Symbol, args: Params, aux: Params, inputs: Arrays
) -> None:
    """Set the batch-norm statistics near those of one run, as training would."""
    graph = json.loads(symbol.tojson())
    norms = [node for node in graph["nodes"] if node["op"] == "BatchNorm"]
    for node in norms:
        node.setdefault("attrs", {})["use_global_stats"] = "False"
    graph["heads"] = [node["inputs"][0] for node in norms] + graph["heads"]
    outputs = bind_executor(mx.sym.load_json(json.dumps(graph)), args, aux, inputs).forward(
        is_train=True
    )
    for node, output in zip(norms, outputs):
        rows = output.asnumpy().swapaxes(0, 1).reshape(output.shape[1], -1).astype(np.float64)
        variance = np.maximum(rows.var(1), 0.1 * rows.var(1).mean())
        for entry, value in zip(node["inputs"][3:], (rows.mean(1), variance)):
            name = graph["nodes"][entry[0]]["name"]
            aux[name] = mx.nd.array(value * rng.uniform(0.95, 1.05, value.shape))


def trace_model(
    model: Model, inputs: Arrays, prefix: str
) -> tuple[Symbol, Params, Params, set[str]]:
    """Return the graph, its arguments, its auxiliary states and the names of its constants."""
    net = model.net
    if isinstance(net, Symbol):
        arg_shapes, _, aux_shapes = net.infer_shape(
            **{key: value.shape for key, value in inputs.items()}
        )
        args = dict(zip(net.list_arguments(), map(mx.nd.zeros, arg_shapes)))
        aux = dict(zip(net.list_auxiliary_states(), map(mx.nd.zeros, aux_shapes)))
        return (
            net,
            {key: args[key] for key in args if key not in (*inputs, "softmax_label")},
            aux,
            set(),
        )
    net.initialize()
    net.hybridize()
    net(*(mx.nd.array(value) for value in inputs.values()))
    net.export(prefix)
    params = net.collect_params().items()
    constants = {name for name, param in params if isinstance(param, mx.gluon.Constant)}
    return (*mx.model.load_checkpoint(prefix, 0), constants)


def write_case(name: str, directory: Path) -> None:
    """Build one model, give it random weights, and record what MXNet computes."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    mx.random.seed(0)
    directory.mkdir(parents=True, exist_ok=True)
    prefix = str(directory / "model")
    with mx.name.NameManager():  # Node names must not depend on what was built before.
        model = BUILDERS[name](rng)
        runs = [
            {key: value.astype(np.float32) for key, value in inputs.items()}
            for inputs in model.runs
        ]
        symbol, args, aux, constants = trace_model(model, runs[0], prefix)
    gain = 2.0 if not aux and runs[0].get("data", np.zeros(0)).ndim == 4 else 1.0
    for params in (args, aux):
        for key in sorted(params.keys() - constants):
            params[key] = mx.nd.array(sample_parameter(rng, key, params[key].shape, gain))
    if aux:
        calibrate_batch_norms(rng, symbol, args, aux, runs[1])
    mx.model.save_checkpoint(prefix, 0, symbol, args, aux)

    symbol, args, aux = mx.model.load_checkpoint(prefix, 0)
    for index, inputs in enumerate(runs):
        outputs = bind_executor(symbol, args, aux, inputs).forward(is_train=False)
        expected = {key: value.asnumpy() for key, value in zip(symbol.list_outputs(), outputs)}
        np.savez(directory / f"inputs-{index}.npz", **inputs)
        np.savez(directory / f"expected-{index}.npz", **expected)
    case = {
        "model": "model-symbol.json",
        "about": model.about,
        "load": {"params": "model-0000.params", "shapes": model.shapes},
        "rtol": 1e-3,
        "atol": model.atol,
    }
    (directory / "case.json").write_text(json.dumps(case, indent=2) + "\n")


def main(argv: list[str]) -> None:
    if not argv or not set(argv[1:]) <= BUILDERS.keys():
        sys.exit(f"{__doc__}\nNames: {' '.join(BUILDERS)}")
    for name in argv[1:] or BUILDERS:
        write_case(name, Path(argv[0]) / name)
        print(name, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
