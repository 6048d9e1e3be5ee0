"""IB-RFF's filters and mixers. Each DFT is a matrix product, because FFTs cannot be exported."""

from typing import Any

import keras
import numpy as np
from keras import ops

from rfzoo.errors import UserError
from rfzoo.features import iq
from rfzoo.layers.base import Float32Layer, Layer, Shape, Tensor, register_layer
from rfzoo.layers.convolution import extract_windows
from rfzoo.layers.dropout import FastDropout

# The DFT matrix grows with the square of the length, and takes 64 MiB at this length.
_MAX_DFT_LENGTH = 2048
_INITIAL_STD = 0.02
_MIXER_KERNEL_SIZE = 3

# A bin that is weaker than the peak by this power ratio holds only float32 rounding errors.
_DYNAMIC_RANGE = 1e14
# From this bin count, bisection finds a median faster than sorting (up to ten times as fast).
_MIN_BINS_FOR_BISECTION = 64
# The last step is 3e-5 of the median, which is well below `_THRESHOLD_MARGIN`.
_BISECTION_STEP_COUNT = 20
# Prevents rounding from deciding the median bin's own mask while the threshold is 1.
_THRESHOLD_MARGIN = 1e-4
# What IB-RFF's authors add to the median power.
_MEDIAN_EPSILON = 1e-6


def _create_initializer() -> keras.Initializer:
    return keras.initializers.RandomNormal(stddev=_INITIAL_STD)


def _compute_lower_median(power: Tensor) -> Tensor:
    """Compute the lower median of `(batch, bins)` over the bins, as `(batch, 1)`."""
    bin_count = power.shape[1]
    if bin_count < _MIN_BINS_FOR_BISECTION:
        largest_values, _ = ops.top_k(power, bin_count // 2 + 1)
        return largest_values[:, -1:]
    lower_bound = ops.max(power, axis=1, keepdims=True) / _DYNAMIC_RANGE
    for step in range(1, _BISECTION_STEP_COUNT + 1):
        midpoint = lower_bound * _DYNAMIC_RANGE ** (0.5**step)
        count_above = ops.sum(ops.cast(power >= midpoint, "float32"), axis=1, keepdims=True)
        lower_bound = ops.where(count_above > bin_count // 2, midpoint, lower_bound)
    return lower_bound


class _TwoGainFilter(Float32Layer):
    """One learned complex gain for every bin, plus a second for bins above a power threshold."""

    def __init__(self, published_threshold: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.published_threshold = published_threshold

    def _add_gain_weights(self, gain_count: int) -> None:
        shape = (2, gain_count)
        self.gain = self.add_weight(name="gain", shape=shape, initializer=_create_initializer())
        self.strong_gain = self.add_weight(
            name="strong", shape=shape, initializer=_create_initializer()
        )
        initializer = keras.initializers.RandomUniform(0, 1) if self.published_threshold else "ones"
        self.threshold = self.add_weight(name="threshold", shape=(), initializer=initializer)

    def _compute_strong_bin_mask(self, power: Tensor, epsilon: float) -> Tensor:
        """Return 1 where `(batch, bins)` power exceeds `threshold` times its median, else 0."""
        power = ops.stop_gradient(power)
        median = _compute_lower_median(power)
        # A straight-through estimator: this is zero, with a gradient of 1 for the threshold.
        gradient_term = self.threshold - ops.stop_gradient(self.threshold)
        if not self.published_threshold:
            min_power = (self.threshold + _THRESHOLD_MARGIN) * median
            return ops.cast(ops.greater(power, min_power), "float32") - gradient_term
        # Bisection gives a lower bound, and the weakest bin that reaches it is the median itself.
        max_power = ops.max(power, axis=1, keepdims=True)
        median = ops.min(ops.where(power >= median, power, max_power), axis=1, keepdims=True)
        min_power = self.threshold * (median + epsilon)
        return ops.cast(ops.greater(power, min_power), "float32") + gradient_term

    def _apply_gains(self, spectrum: iq.IQPair, strong_bin_mask: Tensor) -> iq.IQPair:
        real_gain = self.gain[0] + strong_bin_mask * self.strong_gain[0]
        imaginary_gain = self.gain[1] + strong_bin_mask * self.strong_gain[1]
        return iq.multiply_complex(spectrum, (real_gain, imaginary_gain))


@register_layer
class SpectralFilter(_TwoGainFilter):
    """Filters `(batch, length, 2)` with two learned complex gains for each DFT bin.

    The second gain is added in bins whose power, relative to the median, exceeds a learned
    threshold.

    Args:
        published_threshold: follow IB-RFF's authors, whose threshold starts uniform in (0, 1) and
            has a mask gradient of +1. With False, as in the models that rfzoo 0.1 saved, it starts
            at 1, has a gradient of -1, and is compared with a margin of 1e-4.

    Example:
        >>> SpectralFilter()(np.ones((1, 256, 2), "float32")).shape[1]
        256

    Reference: IB-RFF, github.com/BeechburgPieStar.
    """

    def build(self, input_shape: Shape) -> None:
        length = input_shape[1]
        if length > _MAX_DFT_LENGTH:
            raise UserError(
                "dft_length_exceeded",
                "The spectral filter's input must have at most {max_length} samples. "
                "Received: length={length}.",
                max_length=_MAX_DFT_LENGTH,
                length=length,
            )
        self._add_gain_weights(length)

    def call(self, inputs: Tensor) -> Tensor:
        dft_matrix = np.fft.fft(np.eye(inputs.shape[1]), norm="ortho")
        spectrum = iq.apply_matrix(iq.split_iq(inputs), dft_matrix)
        # The authors' DFT is unnormalised here, so its powers are `length` times ours.
        epsilon = _MEDIAN_EPSILON / inputs.shape[1]
        strong_bin_mask = self._compute_strong_bin_mask(iq.compute_power(spectrum), epsilon)
        filtered_spectrum = self._apply_gains(spectrum, strong_bin_mask)
        return ops.stack(iq.apply_matrix(filtered_spectrum, dft_matrix.conj()), axis=-1)


@register_layer
class PatchSpectralFilter(_TwoGainFilter):
    """`SpectralFilter` along the patch axis of real `(batch, patches, features)`.

    Each feature has its own two gains, and a bin's power is summed over the features.

    Example:
        >>> PatchSpectralFilter()(np.ones((1, 15, 128), "float32")).shape[1]
        15
    """

    def build(self, input_shape: Shape) -> None:
        self._add_gain_weights(input_shape[-1])

    def call(self, inputs: Tensor) -> Tensor:
        patch_count = inputs.shape[1]
        bin_count = patch_count // 2 + 1
        # Both matrices lay a spectrum out as its real parts, then its imaginary parts.
        rfft_matrix = np.fft.rfft(np.eye(patch_count), norm="ortho")
        forward_matrix = np.hstack([rfft_matrix.real, rfft_matrix.imag])
        unit_spectra = np.vstack([np.eye(bin_count), 1j * np.eye(bin_count)])
        inverse_matrix = np.fft.irfft(unit_spectra, patch_count, norm="ortho")

        stacked_spectrum = self.multiply_along_patches(inputs, forward_matrix)
        spectrum = (stacked_spectrum[:, :bin_count], stacked_spectrum[:, bin_count:])
        bin_power = ops.sum(iq.compute_power(spectrum), axis=-1)
        strong_bin_mask = self._compute_strong_bin_mask(bin_power, _MEDIAN_EPSILON)
        filtered_spectrum = self._apply_gains(spectrum, strong_bin_mask[..., None])
        stacked_spectrum = ops.concatenate(filtered_spectrum, axis=1)
        return self.multiply_along_patches(stacked_spectrum, inverse_matrix)

    def multiply_along_patches(self, inputs: Tensor, matrix: np.ndarray) -> Tensor:
        """Map `(batch, m, features)` to `(batch, n, features)` with an `(m, n)` matrix."""
        input_size, output_size = matrix.shape
        flat_inputs = ops.reshape(ops.swapaxes(inputs, 1, 2), (-1, input_size))
        flat_outputs = ops.matmul(flat_inputs, matrix.astype("float32"))
        return ops.swapaxes(ops.reshape(flat_outputs, (-1, inputs.shape[-1], output_size)), 1, 2)


@register_layer
class ConvMixer(Layer):
    """Two GELU convolutions on `(batch, length, channels)`, with kernel sizes 3 and 1.

    The first doubles the channel count, and the second restores it.

    Args:
        dropout: the dropout rate after each convolution.

    Example:
        >>> ConvMixer()(np.ones((1, 15, 128), "float32")).shape[2]
        128
    """

    def __init__(self, dropout: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dropout = dropout
        self.dropout_layer = FastDropout(dropout, dtype=self.dtype_policy) if dropout else None

    def build(self, input_shape: Shape) -> None:
        channel_count = input_shape[-1]
        dtype = self.dtype_policy
        self.widen = keras.layers.Dense(2 * channel_count, "gelu", dtype=dtype, name="widen")
        self.narrow = keras.layers.Dense(channel_count, "gelu", dtype=dtype, name="narrow")
        self.widen.build((None, _MIXER_KERNEL_SIZE * channel_count))
        self.narrow.build((None, 2 * channel_count))

    def call(self, inputs: Tensor, training: bool | None = False) -> Tensor:
        length = inputs.shape[1]
        x = extract_windows(inputs, _MIXER_KERNEL_SIZE)
        for dense in (self.widen, self.narrow):
            flat_outputs = dense(ops.reshape(x, (-1, x.shape[-1])))
            x = ops.reshape(flat_outputs, (-1, length, dense.units))
            if self.dropout_layer is not None:
                x = self.dropout_layer(x, training=training)
        return x


@register_layer
class PooledDense(Layer):
    """Sums two mixers' outputs, applies a dense layer along the patches, and averages over them.

    Args:
        pool: with False, skip the average and return `(batch, patches, features)`.

    Call arguments:
        inputs: `(batch, features, patches)` and `(batch, patches, features)`.

    Example:
        >>> PooledDense()([np.ones((1, 8, 3), "float32"), np.ones((1, 3, 8), "float32")]).shape[1]
        8
    """

    def __init__(self, pool: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.pool = pool

    def build(self, input_shape: Any) -> None:
        patch_count = input_shape[0][-1]
        self.kernel = self.add_weight((patch_count, patch_count), "glorot_uniform", name="kernel")
        self.bias = self.add_weight((patch_count,), "zeros", name="bias")

    def call(self, inputs: list[Tensor]) -> Tensor:
        patches_last, patches_first = inputs
        _, feature_count, patch_count = patches_last.shape
        if not self.pool:
            # Transposing an input would stop XLA from vectorising the GELU that computes it.
            mixed_last = ops.matmul(ops.reshape(patches_last, (-1, patch_count)), self.kernel)
            mixed_last = ops.reshape(mixed_last + self.bias, (-1, feature_count, patch_count))
            mixed_first = ops.matmul(ops.transpose(self.kernel), patches_first)
            return ops.swapaxes(mixed_last, 1, 2) + mixed_first
        # Averaging the weights is equivalent to averaging the outputs, and needs no transposition.
        patch_weights = ops.mean(self.kernel, 1, keepdims=True)
        pooled_last = ops.matmul(ops.reshape(patches_last, (-1, patch_count)), patch_weights)
        pooled_last = ops.reshape(pooled_last, (-1, feature_count))
        # XLA reduces along a middle axis ten times as slowly as it adds slices.
        pooled_first = sum(ops.unstack(patches_first * patch_weights, axis=1))
        return pooled_last + pooled_first + ops.mean(self.bias)

    def compute_output_shape(self, input_shape: Any) -> Shape:
        return tuple(input_shape[0][:-1] if self.pool else input_shape[1])


@register_layer
class LearnedPositions(Layer):
    """Adds a learned position embedding to `(batch, length, features)`.

    Example:
        >>> LearnedPositions()(np.ones((1, 15, 128), "float32")).shape[1]
        15
    """

    def build(self, input_shape: Shape) -> None:
        self.positions = self.add_weight(
            name="positions", shape=input_shape[1:], initializer=_create_initializer()
        )

    def call(self, inputs: Tensor) -> Tensor:
        return inputs + self.positions
