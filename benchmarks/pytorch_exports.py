"""Export three pretrained models from PyTorch, each with inputs of two shapes.

Usage: python benchmarks/pytorch_exports.py DIRECTORY
Needs: torch "transformers<5" onnx onnxscript
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForCTC, DynamicCache

type Inputs = dict[str, torch.Tensor]


class CachedDecoder(torch.nn.Module):
    """A language model whose key-value cache is a flat list of tensors."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Any, mask: Any, past: list[Any]) -> tuple[Any, ...]:
        cache = DynamicCache(zip(past[::2], past[1::2]))
        result = self.model(ids, attention_mask=mask, past_key_values=cache)
        present = [(layer.keys, layer.values) for layer in result.past_key_values.layers]
        return result.logits, *(tensor for pair in present for tensor in pair)


def export_llama_with_cache(path: Path) -> list[Inputs]:
    """Grouped-query attention, rotary positions and RMS norm, through `torch.export`."""
    model = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct").float()
    layers = range(model.config.num_hidden_layers)
    names = [f"{kind}_{layer}" for layer in layers for kind in ("key", "value")]
    decoder = CachedDecoder(model).eval()
    empty_tensor = torch.zeros(1, model.config.num_key_value_heads, 0, model.config.head_dim)

    def sample_inputs(batch: int, past: int, new: int) -> Inputs:
        ids = torch.randint(1000, 20000, (batch, past + new))
        mask = torch.ones_like(ids)
        mask[-1, :2] = 0
        empty_cache = [empty_tensor.expand(batch, -1, -1, -1)] * len(names)
        _, *cache = decoder(ids[:, :past], mask[:, :past], empty_cache)
        cached = {f"past_{name}": tensor for name, tensor in zip(names, cache)}
        return {"input_ids": ids[:, past:], "attention_mask": mask, **cached}

    runs = [sample_inputs(2, 9, 5), sample_inputs(1, 40, 1)]
    ids, mask, *past = runs[0].values()
    torch.onnx.export(
        decoder,
        (ids, mask, past),
        path,
        input_names=list(runs[0]),
        output_names=["logits", *(f"present_{name}" for name in names)],
        dynamic_shapes=(
            {0: "batch", 1: "new"},
            {0: "batch", 1: "total"},
            [{0: "batch", 2: "past"}] * len(past),
        ),
    )
    return runs


def export_dinov2(path: Path) -> list[Inputs]:
    """A vision transformer that interpolates its position embeddings, through TorchScript."""
    model = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    runs = [{"pixels": torch.randn(shape)} for shape in [(1, 3, 224, 224), (2, 3, 98, 154)]]
    torch.onnx.export(
        model,
        tuple(runs[0].values()),
        path,
        input_names=["pixels"],
        output_names=["hidden", "pooled"],
        dynamic_axes={"pixels": {0: "batch", 2: "height", 3: "width"}},
        opset_version=14,
        dynamo=False,
    )
    return runs


def export_wav2vec2(path: Path) -> list[Inputs]:
    """Strided and grouped convolutions over audio of any length, through TorchScript."""
    model = AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h").eval()
    runs = [{"audio": torch.randn(shape)} for shape in [(1, 16000), (2, 5003)]]
    torch.onnx.export(
        model,
        tuple(runs[0].values()),
        path,
        input_names=["audio"],
        output_names=["logits"],
        dynamic_axes={"audio": {0: "batch", 1: "samples"}},
        opset_version=17,
        dynamo=False,
    )
    return runs


EXPORTERS = {
    "dinov2": export_dinov2,
    "wav2vec2": export_wav2vec2,
    "llama-with-cache": export_llama_with_cache,
}


def main(output_directory: Path) -> None:
    for name, export in EXPORTERS.items():
        model_directory = output_directory / name
        model_directory.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        with torch.no_grad():
            runs = export(model_directory / "model.onnx")
        for index, inputs in enumerate(runs):
            np.savez(
                model_directory / f"inputs-{index}.npz", **{k: v.numpy() for k, v in inputs.items()}
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
