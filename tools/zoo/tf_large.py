"""Write three TensorFlow models of more than 2,000 nodes as cases, with seeded random weights.

Usage: python tf_large.py OUT_DIR
"""

import sys
from pathlib import Path

import tf_zoo
from tf_zoo import Case, hf, sample_text_inputs


def write_gpt2_small(directory: Path) -> Case:
    tf_zoo.save_transformer(hf.TFGPT2LMHeadModel(hf.GPT2Config(use_cache=False)), directory)
    return Case("GPT-2 at its published size.", [sample_text_inputs(2, 14)])


def write_t5_small(directory: Path) -> Case:
    tf_zoo.save_transformer(
        hf.TFT5ForConditionalGeneration(hf.T5Config(use_cache=False)), directory
    )
    return Case(
        "T5-small at its published size.",
        [sample_text_inputs(2, 21) | sample_text_inputs(2, 11, "decoder_")],
    )


def write_densenet_201(directory: Path) -> Case:
    return tf_zoo.write_keras_application(directory, tf_zoo.k3, "DenseNet201")


MODELS = {
    "gpt2-small": write_gpt2_small,
    "t5-small": write_t5_small,
    "densenet-201": write_densenet_201,
}

if __name__ == "__main__":
    tf_zoo.MODELS.update(MODELS)
    tf_zoo.main([sys.argv[1], *MODELS])
