"""Subclasses of Keras layers that compute the same outputs faster on a CPU.

Each one falls back to its parent for any configuration that it does not support.
"""

from typing import Any

import keras
from keras import layers, ops

from rfzoo._accelerate.gradients import add_bias
from rfzoo._accelerate.kernel_fusion import fuse_with_xla
from rfzoo.layers.base import Tensor
from rfzoo.layers.convolution import extract_windows

# An I/Q image has one column for I and one for Q.
_MAX_IQ_IMAGE_WIDTH = 2
_MAX_UNROLLED_POOLING_LENGTH = 32


def is_iq_image_convolution(layer: keras.Layer, inputs: Tensor) -> bool:
    """Return whether `layer` is a unit-stride `Conv2D` on an image of at most two columns."""
    if not isinstance(layer, layers.Conv2D) or layer.strides != (1, 1):
        return False
    if not _has_supported_layout(layer, inputs):
        return False
    return layer.kernel_size[1] <= inputs.shape[2] <= _MAX_IQ_IMAGE_WIDTH


def _has_supported_layout(layer: keras.Layer, inputs: Tensor) -> bool:
    """Return whether the layer is ungrouped, undilated and channels-last, with static shapes."""
    return (
        getattr(layer, "groups", 1) == 1
        and max(getattr(layer, "dilation_rate", (1,))) == 1
        and layer.data_format == "channels_last"
        and None not in inputs.shape[1:]
    )


def _convolve_by_matmul(
    inputs: Tensor, kernel_matrix: Tensor, kernel_size: int, strides: int = 1
) -> Tensor:
    """Convolve `(batch, length, channels)` without padding, as one matrix product."""
    windows = extract_windows(inputs, kernel_size, strides, pad=False)
    outputs = ops.matmul(ops.reshape(windows, (-1, kernel_matrix.shape[0])), kernel_matrix)
    return ops.reshape(outputs, (-1, windows.shape[1], kernel_matrix.shape[1]))


class Conv1D(layers.Conv1D):
    """`Conv1D` as one matrix product."""

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        if self.padding != "valid" or not _has_supported_layout(self, inputs):
            return super().convolution_op(inputs, kernel)
        kernel_matrix = ops.reshape(kernel, (-1, self.filters))
        return _convolve_by_matmul(inputs, kernel_matrix, self.kernel_size[0], self.strides[0])


class Conv2D(layers.Conv2D):
    """`Conv2D` on an I/Q image as a 1-D convolution, with the columns merged into the channels."""

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        if not is_iq_image_convolution(self, inputs):
            return super().convolution_op(inputs, kernel)
        _, length, input_width, channel_count = inputs.shape
        kernel_height, kernel_width = self.kernel_size
        sequences = ops.reshape(inputs, (-1, length, input_width * channel_count))
        output_width = input_width - kernel_width + 1
        if self.padding == "same":
            time_padding = ((kernel_height - 1) // 2, kernel_height // 2)
            sequences = ops.pad(sequences, ((0, 0), time_padding, (0, 0)))
            output_width = input_width
        shifted_kernels = [
            ops.pad(kernel, ((0, 0), (column, input_width), (0, 0), (0, 0)))[:, :input_width]
            for column in range(output_width)
        ]
        merged_kernel = ops.concatenate(shifted_kernels, axis=-1)
        kernel_matrix = ops.reshape(merged_kernel, (-1, output_width * self.filters))
        outputs = _convolve_by_matmul(sequences, kernel_matrix, kernel_height)
        return ops.reshape(outputs, (-1, outputs.shape[1], output_width, self.filters))


class MaxPooling2D(layers.MaxPooling2D):
    """`MaxPooling2D` with non-overlapping pools, as a reshape and a reduction."""

    def call(self, inputs: Tensor) -> Tensor:
        pool_height, pool_width = self.pool_size
        is_supported = (
            self.pool_size == self.strides
            and self.padding == "valid"
            and _has_supported_layout(self, inputs)
            and pool_width in (1, inputs.shape[2])
        )
        if not is_supported:
            return super().call(inputs)
        _, output_length, output_width, channel_count = self.compute_output_shape(inputs.shape)
        pooled_shape = (-1, output_length, pool_height * pool_width, output_width, channel_count)
        return ops.max(ops.reshape(inputs[:, : pool_height * output_length], pooled_shape), axis=2)


class GlobalAveragePooling1D(layers.GlobalAveragePooling1D):
    """The mean as a sum of slices. XLA reduces along a middle axis ten times as slowly."""

    def call(self, inputs: Tensor, mask: Tensor = None) -> Tensor:
        is_supported = (
            mask is None
            and not self.keepdims
            and _has_supported_layout(self, inputs)
            and inputs.shape[1] <= _MAX_UNROLLED_POOLING_LENGTH
        )
        if not is_supported:
            return super().call(inputs, mask)
        return sum(ops.unstack(inputs, axis=1)) / inputs.shape[1]


def compute_gelu(inputs: Tensor) -> Tensor:
    """Compute the exact GELU from `erf`, which XLA evaluates far faster than `erfc`."""
    return inputs * (0.5 + 0.5 * ops.erf(inputs * 0.5**0.5))


class GeluDense(layers.Dense):
    """`Dense` with a faster GELU."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.activation: Any
        if self.activation is keras.activations.gelu:
            self.activation = compute_gelu


class Dense(layers.Dense):
    """`Dense` on inputs flattened to 2-D, where oneDNN fuses the product, the bias and the ReLU."""

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        if self.bias is None:
            return super().call(inputs)
        flat_inputs = ops.reshape(inputs, (-1, inputs.shape[-1]))
        flat_outputs = add_bias(ops.matmul(flat_inputs, self.kernel), self.bias, training)
        return ops.reshape(self.activation(flat_outputs), (*ops.shape(inputs)[:-1], self.units))


@fuse_with_xla
def _apply_layer_norm(inputs: Tensor, gamma: Tensor, beta: Tensor, *, epsilon: float) -> Tensor:
    centered = inputs - ops.mean(inputs, -1, keepdims=True)
    inverse_std = ops.rsqrt(ops.mean(centered * centered, -1, keepdims=True) + epsilon)
    return centered * inverse_std * gamma + beta


class LayerNormalization(layers.LayerNormalization):
    """`LayerNormalization` as an XLA kernel, which reads its input twice instead of seven times."""

    def call(self, inputs: Tensor) -> Tensor:
        rank = len(inputs.shape)
        normalizes_last_axis = [axis % rank for axis in self.axis] == [rank - 1]
        if self.gamma is None or self.beta is None or not normalizes_last_axis:
            return super().call(inputs)
        flat_inputs = ops.reshape(inputs, (-1, inputs.shape[-1]))
        # The reshape reads the variable, which a custom gradient may not do itself.
        gamma = ops.reshape(self.gamma, (-1,))
        beta = ops.reshape(self.beta, (-1,))
        flat_outputs = _apply_layer_norm(flat_inputs, gamma, beta, epsilon=self.epsilon)
        return ops.reshape(flat_outputs, ops.shape(inputs))
