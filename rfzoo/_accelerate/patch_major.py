"""IB-RFF's layers in the layout `(patches, batch, features)`, for XLA on a CPU.

A product along the patches is then one matrix product with long contiguous rows. XLA cancels the
transpositions between consecutive layers.
"""

import numpy as np
from keras import ops

from rfzoo._accelerate.fast_layers import compute_gelu
from rfzoo.layers import spectral
from rfzoo.layers.base import Shape, Tensor

# The permutation from `(batch, features, patches)`, and its inverse.
_FROM_PATCHES_LAST = (2, 0, 1)
_TO_PATCHES_LAST = (1, 2, 0)


def _multiply_first_axis(inputs: Tensor, matrix: Tensor) -> Tensor:
    """Map `(m, batch, features)` to `(n, batch, features)` with an `(m, n)` matrix."""
    input_size, output_size = matrix.shape
    outputs = ops.einsum("mn,mk->nk", matrix, ops.reshape(inputs, (input_size, -1)))
    return ops.reshape(outputs, (output_size, -1, inputs.shape[-1]))


class PatchSpectralFilter(spectral.PatchSpectralFilter):
    """`PatchSpectralFilter` without transposing the feature axis."""

    def multiply_along_patches(self, inputs: Tensor, matrix: np.ndarray) -> Tensor:
        outputs = _multiply_first_axis(ops.swapaxes(inputs, 0, 1), matrix.astype("float32"))
        return ops.swapaxes(outputs, 0, 1)


class ConvMixer(spectral.ConvMixer):
    """`ConvMixer` with a faster GELU, and with the channels first if they are few."""

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.widen.activation = compute_gelu
        self.narrow.activation = compute_gelu

    def call(self, inputs: Tensor, training: bool | None = False) -> Tensor:
        _, length, channel_count = inputs.shape
        if channel_count >= length:
            return super().call(inputs, training=training)
        padded = ops.pad(ops.transpose(inputs, _FROM_PATCHES_LAST), ((0, 0), (0, 0), (1, 1)))
        x = ops.concatenate([padded[..., tap : tap + length] for tap in range(3)])
        for dense in (self.widen, self.narrow):
            x = compute_gelu(_multiply_first_axis(x, dense.kernel) + dense.bias[:, None, None])
            if training and self.dropout_layer is not None:
                # The mask has the same distribution in this layout, and needs fewer draws.
                mask = self.dropout_layer(ops.ones_like(ops.swapaxes(x, 0, 1)), training=True)
                x = x * ops.swapaxes(mask, 0, 1)
        return ops.transpose(x, _TO_PATCHES_LAST)


class PooledDense(spectral.PooledDense):
    """`PooledDense` with one product for both inputs."""

    def call(self, inputs: list[Tensor]) -> Tensor:
        if self.pool:
            return super().call(inputs)
        patches_last, patches_first = inputs
        x = ops.transpose(patches_last, _FROM_PATCHES_LAST) + ops.swapaxes(patches_first, 0, 1)
        return ops.swapaxes(_multiply_first_axis(x, self.kernel) + self.bias[:, None, None], 0, 1)
