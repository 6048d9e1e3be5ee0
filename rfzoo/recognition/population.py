"""A model of the transmitters at the user's site: enrolled devices, overheard senders and a cohort.

An impostor is modelled as one of those transmitters plus a random deviation, which is a kernel
density estimate. The kernel is a mixture of scales, fitted by leaving each transmitter out. It is
therefore narrow for a feature that the transmitters share, such as a trimmed CFO.
"""

import numpy as np
from scipy import signal, special, stats
from scipy.spatial.distance import cdist

from rfzoo.features.likelihood_ratio import (
    CFO,
    DRIFT_ROW,
    LEAKAGE,
    MEAN_ROW,
    NOISE_ROW,
    PROBES_PER_SESSION,
    SCATTER_ROW,
    SHAPE,
    Observation,
    compute_block_llrs,
)
from rfzoo.recognition.feature_batch import FeatureBatch, get_default_scatter, get_hz_per_ppm
from rfzoo.recognition.templates import SessionStatistics

# The kernel scales of each block, from below its drift to above its spread among all radios.
_OCTAVES = 2.0 ** np.arange(7)
_CFO_SCALES_PPM = 0.25 * _OCTAVES
_LEAKAGE_SCALES = 0.002 * _OCTAVES[:-1]
_SHAPE_SCALES = _OCTAVES[:-1] / 32
_EM_ITERATIONS = 30
_MIN_COUNT_TO_IGNORE_PAIRS = 4
_CFO_GRID_STEP_PPM = 0.05
_CFO_KERNEL_RADIUS_STDS = 4
# The simulated cohort has the weight of this many local transmitters.
_SIMULATED_TRANSMITTER_COUNT = 10
_SAMPLE_COUNT = 2048
_MAX_HELD_OUT_TRANSMITTERS = 256
# The prior of a shared fraction: its value, and its weight in transmitters.
_PRIOR_SHARED_FRACTION = 0.01
_PRIOR_SHARED_WEIGHT = 1.0
# A leakage is measurable if zero lies outside its confidence region at this level.
_LEAKAGE_SIGNIFICANCE = 0.05
# The bias of the leakage estimate, which no number of packets removes.
_LEAKAGE_BIAS = 0.0007


def _fit_kernel_weights(points: np.ndarray, held_out: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Fit the weight of each Gaussian scale, by EM on the leave-one-out likelihood.

    The prior is uniform over the scale, not its logarithm, and has the weight of one point.
    """
    prior = scales / scales.sum()
    weights = prior
    if len(points) < 2:
        return weights
    squared_distances = cdist(points[held_out], points, "sqeuclidean")
    squared_distances[np.arange(len(held_out)), held_out] = np.inf
    if len(points) >= _MIN_COUNT_TO_IGNORE_PAIRS:
        # Close pairs arise by chance, and would count twice, so omit the nearest neighbour too.
        squared_distances[np.arange(len(held_out)), squared_distances.argmin(axis=1)] = np.inf
    log_kernels = [special.logsumexp(-squared_distances / (2 * each**2), axis=1) for each in scales]
    log_likelihoods = np.transpose(log_kernels) - points.shape[1] * np.log(scales)
    for _ in range(_EM_ITERATIONS):
        responsibilities = special.softmax(log_likelihoods + np.log(weights), axis=1)
        weights = (responsibilities.sum(axis=0) + prior) / (len(held_out) + 1)
    return weights


def estimate_shared_fractions(
    block_llrs: np.ndarray, prior_fractions: np.ndarray | float = _PRIOR_SHARED_FRACTION
) -> np.ndarray:
    """Estimate, for each block, the fraction of transmitters that have a template's value.

    Args:
        block_llrs: `(blocks, transmitters, probes)`, of other transmitters against the template.
        prior_fractions: each block's estimate when there is no other transmitter.
    """
    fractions = np.full(len(block_llrs), 0.5)
    total_weight = block_llrs.shape[1] + _PRIOR_SHARED_WEIGHT
    for _ in range(_EM_ITERATIONS // 3):
        posteriors = special.expit(block_llrs + special.logit(fractions)[:, None, None])
        shared_counts = posteriors.mean(axis=2).sum(axis=1)
        fractions = (shared_counts + prior_fractions * _PRIOR_SHARED_WEIGHT) / total_weight
    return fractions.astype(np.float32)


def estimate_prior_fractions(transient_free: Observation, template: np.ndarray) -> np.ndarray:
    """Return the prior of each block's shared fraction, for one `(rows, features)` template.

    If a device's packets show no turn-on transient, the cause may be the recording, such as a late
    trigger. Its shape is then presumed to be as common as it is among `transient_free` packets.
    """
    block_llrs = np.array(compute_block_llrs(transient_free, template[None]))
    prior_fractions = np.full(len(block_llrs), _PRIOR_SHARED_FRACTION)
    prior_fractions[-1] = max(estimate_shared_fractions(block_llrs)[-1], _PRIOR_SHARED_FRACTION)
    return prior_fractions


def has_measurable_leakage(session: SessionStatistics) -> bool:
    """Test whether the session's mean carrier leakage differs significantly from zero."""
    values = session.values
    scatter = np.maximum(values[SCATTER_ROW], get_default_scatter(values.shape[1]))
    variances = np.maximum(values[DRIFT_ROW], (values[NOISE_ROW] + scatter) / session.packet_count)
    distance = np.sum(values[MEAN_ROW, LEAKAGE] ** 2 / (variances[LEAKAGE] + _LEAKAGE_BIAS**2))
    return bool(distance > special.chdtri(2, _LEAKAGE_SIGNIFICANCE))


class LocalPopulation:
    """The transmitters at one site, each represented by one session.

    Attributes:
        prior_weight: the weight of the simulated cohort against this population, from 0 to 1.
        held_out_indices: the transmitters whose probes test the gallery; all, unless very many.
    """

    def __init__(self, sessions: list[SessionStatistics]) -> None:
        count = len(sessions)
        self.prior_weight = _SIMULATED_TRANSMITTER_COUNT / (count + _SIMULATED_TRANSMITTER_COUNT)
        held_out_count = min(count, _MAX_HELD_OUT_TRANSMITTERS)
        self.held_out_indices = np.arange(held_out_count) * count // held_out_count
        self._frequencies_hz = np.array([session.frequency_hz for session in sessions])
        self._means = np.array([session.values[MEAN_ROW] for session in sessions], float)
        self._means[:, 0] /= get_hz_per_ppm(self._frequencies_hz)

        probes = np.array([session.probes for session in sessions])
        packets = np.concatenate([probes, np.ones_like(probes[..., :1])], axis=2)
        batch = FeatureBatch.from_layer_output(packets.reshape(-1, packets.shape[2]))
        pools = batch.pool_groups(np.arange(len(batch)).reshape(count, PROBES_PER_SESSION))
        pooled = np.hstack([pools.features, pools.variances, pools.packet_counts[:, None]])
        # `(transmitters, probes + 1, 2 * features + 1)`: the packets, and then their pool.
        self._probes = np.concatenate([packets, pooled[:, None]], axis=1)
        self._cfo_grid_ppm, self._cfo_densities = self._tabulate_cfo_density()
        self._parent_indices = np.arange(_SAMPLE_COUNT) * count // _SAMPLE_COUNT
        self._impostors = self._sample_impostors()

    def _fit_block_kernel(self, block: slice, scales: np.ndarray) -> np.ndarray:
        return _fit_kernel_weights(self._means[:, block], self.held_out_indices, scales)

    def _tabulate_cfo_density(self) -> tuple[np.ndarray, np.ndarray]:
        radius = round(_CFO_KERNEL_RADIUS_STDS * _CFO_SCALES_PPM[-1] / _CFO_GRID_STEP_PPM)
        lags_ppm = np.arange(-radius, radius + 1) * _CFO_GRID_STEP_PPM
        kernels = stats.norm.pdf(lags_ppm[:, None], scale=_CFO_SCALES_PPM)
        kernel = kernels @ self._fit_block_kernel(CFO, _CFO_SCALES_PPM)
        bins = np.round(self._means[:, 0] / _CFO_GRID_STEP_PPM).astype(int)
        densities = signal.fftconvolve(np.bincount(bins - bins.min()) / len(bins), kernel)
        grid_ppm = (np.arange(len(densities)) + bins.min() - radius) * _CFO_GRID_STEP_PPM
        return grid_ppm, densities.clip(min=0)

    def _sample_impostors(self) -> np.ndarray:
        rng = np.random.default_rng(0)
        transmitters = self._parent_indices
        packets = self._probes[transmitters, np.arange(_SAMPLE_COUNT) % PROBES_PER_SESSION]
        impostors = np.stack([packets, self._probes[transmitters, -1]])
        features = impostors[..., : self._means.shape[1]]
        for block, scales in ((LEAKAGE, _LEAKAGE_SCALES), (SHAPE, _SHAPE_SCALES)):
            stds = rng.choice(scales, (_SAMPLE_COUNT, 1), p=self._fit_block_kernel(block, scales))
            features[..., block] += stds * rng.standard_normal(features[0, :, block].shape)
        return impostors

    def get_impostors(self, excluded_index: int) -> np.ndarray:
        """Return the sampled impostors, except those that derive from one transmitter.

        Returns:
            `(2, impostors, 2 * features + 1)`: single packets and pools. Their CFOs are arbitrary,
            because `compute_cfo_density` describes them.
        """
        return self._impostors[:, self._parent_indices != excluded_index]

    def compute_cfo_density(self, cfos_hz: np.ndarray, frequency_hz: float) -> np.ndarray:
        """Compute the probability density per hertz of an impostor's CFO."""
        hz_per_ppm = get_hz_per_ppm(frequency_hz)
        return np.interp(cfos_hz / hz_per_ppm, self._cfo_grid_ppm, self._cfo_densities) / hz_per_ppm

    def get_probes(self, indices: np.ndarray, frequency_hz: float) -> Observation:
        """Return `(indices, probes + 1)` real packets at `frequency_hz`. The last is their pool."""
        probes = self._probes[indices]
        feature_count = self._means.shape[1]
        probes[..., 0] *= np.nan_to_num(frequency_hz / self._frequencies_hz[indices, None], nan=1.0)
        variances = probes[..., feature_count:-1]
        return Observation(probes[..., :feature_count], variances, probes[..., -1])
