"""ONNX Runtime, without its graph optimizations."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime


class Model:
    def __init__(self, request: dict[str, Any]) -> None:
        path = request["files"][0]
        self.fetches = {name: name for name in request["outputs"]}
        self.nodes: dict[str, list[str]] = {}
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        directory = str(Path(path).resolve().parent)
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", directory
        )
        model = (
            self.extract_subgraph(path, request) if request["cut"] or request["traced"] else path
        )
        self.session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def extract_subgraph(self, path: str, request: dict[str, Any]) -> Any:
        """Serialize the model with the requested tensors as its inputs and outputs."""
        import onnx

        model = onnx.load(path, load_external_data=False)
        graph, input_names = model.graph, request["inputs"]
        producers = {
            name: i
            for i, node in enumerate(graph.node)
            for name in node.output
            if name not in input_names
        }
        for traced in request["traced"]:
            tensor = traced.rpartition(":")[0]
            if tensor in producers:
                node = graph.node[producers[tensor]]
                self.fetches[traced], self.nodes[traced] = (
                    tensor,
                    [node.name or tensor, node.op_type],
                )
        live_nodes, worklist = set(), list(self.fetches.values())
        while worklist:
            index = producers.get(worklist.pop())
            if index is not None and index not in live_nodes:
                live_nodes.add(index)
                worklist += _list_used_names(graph.node[index])
        for index in reversed(range(len(graph.node))):
            if index not in live_nodes:
                del graph.node[index]
        initializer_names = {tensor.name for tensor in graph.initializer}
        inputs = [
            value for value in graph.input if value.name in initializer_names - set(input_names)
        ]
        for name, dtype in zip(input_names, request["dtypes"]):
            code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            inputs.append(onnx.helper.make_tensor_value_info(name, code, None))
        outputs = [onnx.ValueInfoProto(name=name) for name in set(self.fetches.values())]
        for field, values in (("input", inputs), ("output", outputs)):
            graph.ClearField(field)
            getattr(graph, field).extend(values)
        return model.SerializeToString()

    def run(self, feed: dict[str, Any]) -> dict[str, Any]:
        tensors = sorted(set(self.fetches.values()))
        results = dict(zip(tensors, self.session.run(tensors, feed)))
        return {name: results[tensor] for name, tensor in self.fetches.items()}


def _list_used_names(node: Any) -> list[str]:
    subgraph_names = [
        name for a in node.attribute for n in a.g.node for name in _list_used_names(n)
    ]
    return [
        *node.input,
        *subgraph_names,
        *(value.name for a in node.attribute for value in a.g.output),
    ]
