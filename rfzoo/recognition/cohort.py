"""A cohort of simulated impostors, which fits the shape projection and is stored with it."""

import functools
from dataclasses import replace
from typing import Any

import keras
import numpy as np
from scipy import linalg

from rfzoo.data import Snapshots
from rfzoo.data.simulator import HOME, Physics, simulate
from rfzoo.dsp.stf_restoration import restore_stf_start
from rfzoo.features.likelihood_ratio import MAX_MODELLED_NOISE_POWER, Observation
from rfzoo.layers import CarrierShift, PreambleFit
from rfzoo.layers.gallery import Fingerprint
from rfzoo.methods.trainer import EMBEDDING_LAYER_NAME
from rfzoo.recognition.feature_batch import FeatureBatch
from rfzoo.recognition.feature_extraction import FINGERPRINT_LAYER_NAME, FeatureExtractor
from rfzoo.saving import find_layer

# The two populations are cards of one model, as in WiSig, and the mixed devices of a home.
_POPULATIONS = (Physics(), HOME)
_COHORT_SIZE = 2048
_DEVICES_PER_SIMULATION = 32
_SESSIONS_PER_DEVICE = 2
_PACKETS_PER_SESSION = 10
_SESSION_CFO_STD_HZ = 8e3
_MAX_SHAPE_FEATURES = 8
# Simulator seeds from this one on are reserved for the cohort.
_FIRST_SEED = 5000
_TRANSIENT_FREE_SEED = 5100
_TRANSIENT_FREE_PACKETS_PER_DEVICE = 4
# The first two L-STF periods, which hold the turn-on transient.
_TRANSIENT_LENGTH = 40

_MIN_NOISE_COEFFICIENT = 1e-3
_MIN_DRIFT_VARIANCE = 5e-3
# The drift is estimated from this fraction of the devices, those with the least noise.
_DRIFT_DEVICE_FRACTION = 0.7


def _simulate_impostors(physics: Physics, seed: int) -> np.ndarray:
    """Simulate two sessions per device. Multipath and CFO change, so that LDA discards them."""
    data = simulate(
        _DEVICES_PER_SIMULATION,
        1,
        _SESSIONS_PER_DEVICE,
        _PACKETS_PER_SESSION,
        physics=replace(physics, stray_share=0.0, channel_kept=0.0),
        seed=seed,
        progress=False,
    )
    session_count = _SESSIONS_PER_DEVICE * _DEVICES_PER_SIMULATION
    session_shifts_hz = np.random.default_rng(seed).normal(0, _SESSION_CFO_STD_HZ, session_count)
    shifts_hz = np.repeat(session_shifts_hz, _PACKETS_PER_SESSION)
    cycles = np.outer(shifts_hz, np.arange(data.length) / data.sample_rate)
    return Snapshots.from_arrays(data.signal * np.exp(2j * np.pi * cycles)).iq


@functools.cache
def _simulate_transient_free_packets() -> Snapshots:
    packet_count = _TRANSIENT_FREE_PACKETS_PER_DEVICE
    data = simulate(
        _DEVICES_PER_SIMULATION, 1, 1, packet_count, seed=_TRANSIENT_FREE_SEED, progress=False
    )
    steady_signal = data.signal[:, _TRANSIENT_LENGTH:]
    signal = restore_stf_start(steady_signal, _TRANSIENT_LENGTH, data.sample_rate)
    return Snapshots.from_arrays(signal, origin=data.origin)


def compute_transient_free_features(extractor: FeatureExtractor) -> Observation:
    """Measure simulated packets whose turn-on transient is replaced by the steady signal."""
    batch = extractor.extract_features(_simulate_transient_free_packets())
    return batch[batch.usable].to_observation()


def _compute_covariance(centred_vectors: np.ndarray) -> np.ndarray:
    vectors = centred_vectors.reshape(-1, centred_vectors.shape[-1])
    return vectors.T @ vectors / len(vectors)


def _fit_noise_model(shapes: np.ndarray, noise_powers: np.ndarray) -> np.ndarray:
    """Regress within-session variance on noise power. Return `(2, units)`: intercept and slope."""
    variances = shapes.var(axis=2, ddof=1).reshape(-1, shapes.shape[-1])
    session_noise = noise_powers.mean(axis=2).reshape(-1, 1)
    weights = 1 / (session_noise + np.median(session_noise))
    design = np.hstack([weights, session_noise * weights])
    coefficients, *_ = linalg.lstsq(design, variances * weights)
    return coefficients.clip(_MIN_NOISE_COEFFICIENT)


def _fit_shape_model(
    embeddings: np.ndarray, noise_powers: np.ndarray, units: int
) -> list[np.ndarray]:
    """Fit a linear discriminant analysis (LDA), and the noise and drift of its outputs.

    Args:
        embeddings: `(devices, 2, packets, width)`, from two sessions per device.
        noise_powers: `(devices, 2, packets, 1)`.

    Returns:
        The first four weights of a `Fingerprint` layer with `units` shape features.
    """
    mean = embeddings.mean(axis=(0, 1, 2))
    centred = embeddings - mean
    regularized_noise = noise_powers + np.median(noise_powers)
    weights = 1 / regularized_noise
    weights /= weights.sum(axis=2, keepdims=True)
    session_means = np.sum(weights * centred, axis=2, keepdims=True)
    cross_session_errors = centred - session_means[:, ::-1]

    within = _compute_covariance(cross_session_errors * np.sqrt(weights.mean() / regularized_noise))
    # Regularise, because few devices and a wide embedding give spuriously stable directions.
    within += np.eye(len(mean)) * (np.trace(within) + 1e-9) / (10 * len(embeddings))
    _, eigenvectors = linalg.eigh(_compute_covariance(session_means), within)
    projection = eigenvectors[:, ::-1][:, :units]
    projection /= np.std(session_means @ projection, axis=(0, 1, 2)) + 1e-9
    noise_model = _fit_noise_model(centred @ projection, noise_powers)

    # The drift is the part of the difference between two sessions that noise does not explain.
    packet_variances = noise_model[0] + noise_model[1] * noise_powers
    difference_noise = np.sum(weights**2 * packet_variances, axis=2).sum(axis=1)
    differences = np.diff(session_means @ projection, axis=1)[:, 0, 0]
    max_noise = np.quantile(difference_noise[:, 0], _DRIFT_DEVICE_FRACTION)
    is_low_noise = difference_noise[:, 0] < max_noise
    drift_variance = np.mean((differences**2 - difference_noise)[is_low_noise], axis=0) / 2
    return [mean, projection, noise_model, drift_variance.clip(_MIN_DRIFT_VARIANCE)]


def _get_fingerprint_inputs(model: keras.Model) -> list[Any]:
    """Return the symbolic inputs of a `Fingerprint` layer, adding a `PreambleFit` if needed."""
    fit_layer = find_layer(model, PreambleFit)
    if fit_layer is None:
        shift_layer = find_layer(model, CarrierShift)
        samples = shift_layer.output if shift_layer else model.inputs[0]
        fit = PreambleFit(name="preamble_fit")(samples)
    else:
        # Keras flattens a layer's named outputs in the order of their names.
        output_names = sorted(fit_layer.compute_output_shape((None,)))
        fit = dict(zip(output_names, fit_layer.output, strict=True))
    embedding = model.get_layer(EMBEDDING_LAYER_NAME).output
    return [fit["traits"], fit["deviations"], fit["noise"], embedding]


def _build_cohort(outputs: np.ndarray) -> list[np.ndarray]:
    """Resample `Fingerprint` outputs to `_COHORT_SIZE` entries for each impostor type."""
    outputs[:, -1] = 1
    session_indices = np.arange(len(outputs)).reshape(-1, _PACKETS_PER_SESSION)
    pools = FeatureBatch.from_layer_output(outputs).pool_groups(session_indices)
    pooled_outputs = np.hstack([pools.features, pools.variances, pools.packet_counts[:, None]])
    by_type = [*np.split(outputs, len(_POPULATIONS)), *np.split(pooled_outputs, len(_POPULATIONS))]
    return [entries[np.arange(_COHORT_SIZE) * len(entries) // _COHORT_SIZE] for entries in by_type]


def build_fingerprint_model(model: keras.Model, simulation_count: int = 5) -> keras.Model:
    """Build a model from I/Q to the output of a `Fingerprint` layer on `model`'s embedding.

    Args:
        simulation_count: the number of simulations per population, each of 32 impostors. None is
            run if `model` already has a `Fingerprint` layer.
    """
    existing_layer = find_layer(model, Fingerprint)
    if existing_layer is not None:
        return keras.Model(model.inputs[0], existing_layer.output, name=model.name)
    symbolic_inputs = _get_fingerprint_inputs(model)
    front_end = keras.Model(model.inputs[0], symbolic_inputs)
    batches = []
    for physics in _POPULATIONS:
        for index in range(simulation_count):
            tensors = front_end(_simulate_impostors(physics, _FIRST_SEED + index), training=False)
            batches.append([keras.ops.convert_to_numpy(tensor) for tensor in tensors])
    inputs = [np.concatenate(arrays) for arrays in zip(*batches, strict=True)]

    _, _, powers, embeddings = inputs
    noise_powers = powers.max(axis=1, keepdims=True).clip(max=MAX_MODELLED_NOISE_POWER)
    embeddings, noise_powers = (
        array.reshape(-1, _SESSIONS_PER_DEVICE, _PACKETS_PER_SESSION, array.shape[1]).astype(float)
        for array in (embeddings, noise_powers)
    )
    units = min(_MAX_SHAPE_FEATURES, embeddings.shape[-1])
    layer = Fingerprint(units, _COHORT_SIZE, name=FINGERPRINT_LAYER_NAME)
    layer.build([array.shape for array in inputs])
    empty_cohort = layer.get_weights()[-1]
    layer.set_weights([*_fit_shape_model(embeddings, noise_powers, units), empty_cohort])
    outputs = layer.call([keras.ops.convert_to_tensor(array) for array in inputs])
    layer.cohort.assign(_build_cohort(keras.ops.convert_to_numpy(outputs)))
    return keras.Model(model.inputs[0], layer(symbolic_inputs), name=model.name)
