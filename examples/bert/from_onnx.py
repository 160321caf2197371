"""A published MiniLM, from ONNX to StableHLO and each installed back end. Needs no framework."""

from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from targets import compare_targets, parse_backends
from tokenizers import Padding, Tokenizer

import bridge

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "How do I move a model into a compiler?",
    "Converting neural networks between frameworks",
    "A recipe for tomato soup",
]

backends = parse_backends(__doc__)
path = hf_hub_download(REPOSITORY, "onnx/model.onnx")
tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
encoded = tokenizer.compile().encode_batch(SENTENCES, padding=Padding())
inputs = {
    "input_ids": np.array([sentence.ids for sentence in encoded]),
    "attention_mask": np.array([sentence.attention_mask for sentence in encoded]),
    "token_type_ids": np.array([sentence.type_ids for sentence in encoded]),
}
(expected,) = onnxruntime.InferenceSession(path).run(None, inputs)

module = bridge.load(path)
outputs = compare_targets(module, inputs, {"last_hidden_state": expected}, backends)

embeddings = (outputs["last_hidden_state"] * inputs["attention_mask"][..., None]).sum(1)
embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
print(f"Similarity to {SENTENCES[0]!r}:")
for sentence, embedding in zip(SENTENCES[1:], embeddings[1:]):
    print(f"  {embedding @ embeddings[0]:5.2f}  {sentence}")

Path("models").mkdir(exist_ok=True)
print("\nWrote", *bridge.save(module, "models/minilm.mlir").files)
