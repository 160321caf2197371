"""Trained BERT-base, from a SavedModel to each installed back end, filling in a masked word.

TensorFlow only writes the SavedModel and computes the expected outputs. Transformers 5 has no
TensorFlow models, so run this in `.venv-zoo`, which `make zoo` sets up with Transformers 4.
"""

import os
from tempfile import TemporaryDirectory

os.environ.update(TF_USE_LEGACY_KERAS="1", TF_CPP_MIN_LOG_LEVEL="3")

import numpy as np
import tensorflow as tf
import transformers
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from targets import compare_targets, parse_backends

import bridge

REPOSITORY = "google-bert/bert-base-uncased"
SENTENCE = "The capital of France is [MASK]."
INPUTS = ("input_ids", "attention_mask", "token_type_ids")


def load_pretrained_bert():
    """Assign the weights by name, since `from_pretrained` fails on this safetensors file."""
    model = transformers.TFBertForMaskedLM(transformers.BertConfig.from_pretrained(REPOSITORY))
    model(model.dummy_inputs)
    checkpoint = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
    for variable in model.weights:
        path = variable.name.split("/", 1)[1].removesuffix(":0").replace("_._", ".")
        layer, role = path.removeprefix("mlm___").replace("/", ".").rsplit(".", 1)
        value = checkpoint[f"{layer}.{'weight' if role in ('kernel', 'embeddings') else role}"]
        variable.assign(value.T if role == "kernel" else value)
    return model


backends = parse_backends(__doc__)
model = load_pretrained_bert()
tokenizer = transformers.BertTokenizerFast.from_pretrained(REPOSITORY)
inputs = {name: np.array([ids], np.int32) for name, ids in tokenizer(SENTENCE).items()}


@tf.function(
    input_signature=[{name: tf.TensorSpec([None, None], tf.int32, name) for name in INPUTS}]
)
def serve(inputs):
    return {"logits": model(inputs, training=False).logits}


with TemporaryDirectory() as saved_model:
    tf.saved_model.save(model, saved_model, signatures=serve)
    module = bridge.load(saved_model, shapes={name: ["batch", "seq"] for name in INPUTS})
    outputs = compare_targets(module, inputs, {"logits": serve(inputs)["logits"].numpy()}, backends)

(scores,) = outputs["logits"][inputs["input_ids"] == tokenizer.mask_token_id]
probabilities = np.exp(scores - scores.max())
probabilities /= probabilities.sum()
print(SENTENCE)
for token in np.argsort(-scores)[:3]:
    print(f"  {probabilities[token]:4.0%}  {tokenizer.decode(token)}")
