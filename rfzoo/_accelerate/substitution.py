"""Construction of a model copy whose layers are replaced by faster equivalents."""

from collections.abc import Mapping

import keras
from keras import layers

from rfzoo._accelerate import fast_attention, fast_layers, patch_major
from rfzoo.layers import HamiltonianAttention
from rfzoo.layers.cloning import copy_model
from rfzoo.layers.spectral import ConvMixer, PatchSpectralFilter, PooledDense

_COMMON_SUBSTITUTES: dict[type, type] = {
    layers.Conv1D: fast_layers.Conv1D,
    layers.Conv2D: fast_layers.Conv2D,
    layers.MaxPooling2D: fast_layers.MaxPooling2D,
}
_ONEDNN_SUBSTITUTES: dict[type, type] = {
    HamiltonianAttention: fast_attention.FastHamiltonianAttention,
    layers.MultiHeadAttention: fast_attention.FastMultiHeadAttention,
    layers.Dense: fast_layers.Dense,
    layers.LayerNormalization: fast_layers.LayerNormalization,
}
_XLA_SUBSTITUTES: dict[type, type] = {
    HamiltonianAttention: fast_attention.ShortHamiltonianAttention,
    ConvMixer: patch_major.ConvMixer,
    PatchSpectralFilter: patch_major.PatchSpectralFilter,
    PooledDense: patch_major.PooledDense,
    layers.Dense: fast_layers.GeluDense,
    layers.GlobalAveragePooling1D: fast_layers.GlobalAveragePooling1D,
}


def select_substitutes(model: keras.Model, use_onednn: bool) -> dict[type, type]:
    """Return the replacement for each layer class, or nothing if none applies to `model`."""
    substitutes = _COMMON_SUBSTITUTES | (_ONEDNN_SUBSTITUTES if use_onednn else _XLA_SUBSTITUTES)
    is_applicable = any(type(layer) in substitutes for layer in model.layers)
    return substitutes if is_applicable and is_copyable(model) else {}


def create_optimized_copy(
    model: keras.Model, use_bfloat16: bool, substitutes: Mapping[type, type]
) -> keras.Model | None:
    """Copy `model` with `substitutes` and the precision. Return None if nothing would change."""
    if not use_bfloat16 and not substitutes:
        return None
    dtype_policy = "mixed_bfloat16" if use_bfloat16 else "float32"
    return copy_model(model, dtype_policy, substitutes)


def is_copyable(model: keras.Model) -> bool:
    """Return whether a copy made from the config is equivalent: no quantisation or custom code."""
    is_quantized = any(weight.dtype != "float32" for weight in model.weights)
    return not is_quantized and is_float32(model) and all(map(_is_layer_copyable, model.layers))


def is_float32(model: keras.Model) -> bool:
    """Return whether every layer computes in float32, so that no dtype policy would be lost."""
    return all(layer.compute_dtype == "float32" for layer in model.layers)


def _is_layer_copyable(layer: keras.Layer) -> bool:
    return (
        type(layer).__module__.startswith(("keras.", "rfzoo."))
        and not isinstance(layer, layers.Lambda)
        and (not isinstance(layer, keras.Model) or is_copyable(layer))
        and not getattr(layer, "activity_regularizer", None)
        and not any("lora" in weight.name for weight in layer.weights)
    )


def may_use_onednn_convolution(model: keras.Model) -> bool:
    """Return whether a convolution may reach oneDNN, whose gradient crashes on narrow shapes."""
    if not is_copyable(model):
        return True
    for layer in model.layers:
        is_nested_model = hasattr(layer, "layers")
        if is_nested_model:
            return True
        is_convolution = hasattr(layer, "kernel_size")
        if is_convolution and not fast_layers.is_iq_image_convolution(layer, layer.input):
            return True
    return False
