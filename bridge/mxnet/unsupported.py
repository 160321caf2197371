"""Operators that are deliberately unsupported, each with a hint."""

from bridge.mxnet.registry import registry

_QUANTIZED = """
    act batch_norm concat conv elemwise_add elemwise_mul embedding flatten fully_connected pooling
    ring_buffer rnn
"""
_AUGMENTATIONS = """
    adjust_lighting random_brightness random_color_jitter random_contrast random_flip_left_right
    random_flip_top_bottom random_hue random_lighting random_saturation
"""
_FUSED = "conv fully_connected selfatt_qk selfatt_valatt"

registry.mark_unsupported(
    *(f"_contrib_quantized_{name}" for name in _QUANTIZED.split()),
    *("_contrib_quantize", "_contrib_quantize_v2", "_contrib_quantize_asym"),
    *("_contrib_dequantize", "_contrib_requantize", "_contrib_calibrate_entropy"),
    hint="Convert the float model that this one was quantized from, and quantize in the target.",
)
registry.mark_unsupported(
    *(f"_sg_{library}_{name}" for library in ("mkldnn", "onednn") for name in _FUSED.split()),
    hint="Export the model without optimize_for or get_backend_symbol, which fuse its layers.",
)
registry.mark_unsupported(
    *("Custom", "_npi_Custom", "_Native", "_NDArray"),
    hint="The file has no code for it. Rewrite it with built-in operators, or write a plugin.",
)
registry.mark_unsupported(
    *("_contrib_MultiBoxTarget", "_npx_multibox_target", "_contrib_box_encode"),
    *("_contrib_bipartite_matching", "_sample_unique_zipfian"),
    hint="This operator computes training targets. Export the model's inference symbol.",
)
registry.mark_unsupported(
    *(f"{prefix}_image_{name}" for prefix in ("", "_npx_") for name in _AUGMENTATIONS.split()),
    hint="This is a training augmentation. Export the model with its inference transforms.",
)
registry.mark_unsupported(
    *("_linalg_gelqf", "linalg_gelqf", "_linalg_syevd", "_npi_svd", "_npi_pinv"),
    *("_npi_pinv_scalar_rcond", "_npi_eig", "_npi_eigh", "_npi_eigvals", "_npi_eigvalsh"),
    hint="Select its input with outputs= (--output), and factorize the matrix with NumPy.",
)
