"""Each device's LLR threshold, and the error rates that are predicted at it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rfzoo.features.likelihood_ratio import (
    CFO,
    CFO_DEGREES,
    DRIFT_ROW,
    LEAKAGE,
    LEAKAGE_DEGREES,
    MEAN_ROW,
    NOISE_ROW,
    PROBES_PER_SESSION,
    SCATTER_ROW,
    SHAPE,
    SHAPE_DEGREES,
    THRESHOLD_GRID,
    GalleryLlrs,
    Observation,
    compute_block_llrs,
)
from rfzoo.recognition.false_accepts import assess_template
from rfzoo.recognition.population import LocalPopulation, has_measurable_leakage
from rfzoo.recognition.templates import SessionStatistics

# The threshold of a device that is never accepted.
UNREACHABLE_THRESHOLD = 100.0
# No device is accepted below this LLR, however few impostors would reach it.
MIN_THRESHOLD = 2.0
_CANDIDATE_THRESHOLDS = np.arange(MIN_THRESHOLD, THRESHOLD_GRID[-1], 0.1)
# The predicted rates are held to this fraction of the bound, because they are estimates.
_SAFETY_FACTOR = 0.8
_MIN_RATE = 1e-30
_GENUINE_SAMPLE_COUNT = 512
# A device's utility is the logarithm of this plus its acceptance rate, which favours even rates.
_ACCEPTANCE_OFFSET = 0.3
_ALLOCATION_ITERATIONS = 40
_MAX_ALLOCATION_ITERATIONS = 400


class DeviceStatistics(NamedTuple):
    """A device's templates, and the sessions from which they were built."""

    templates: list[SessionStatistics]
    sessions: list[SessionStatistics]


class DeviceRisk(NamedTuple):
    """How one device compares with its own packets and with impostors.

    Attributes:
        shared_fractions: `(templates, blocks)`.
        false_accept_curves: `(types, thresholds)`, at the values of `THRESHOLD_GRID`.
        genuine_llrs: `(2, samples)`, sorted: of single packets, and of pools.
        probe_llrs: `(held-out transmitters, probes + 1)`, of the other local transmitters.
        is_distinctive: whether any feature is known to separate it from other transmitters.
    """

    shared_fractions: np.ndarray
    false_accept_curves: np.ndarray
    genuine_llrs: np.ndarray
    probe_llrs: np.ndarray
    is_distinctive: bool

    def compute_true_accept_rates(self, thresholds: np.ndarray | float) -> np.ndarray:
        """Predict the rates of single packets and of pools, along a new first axis."""
        ranks = [np.searchsorted(llrs, thresholds) for llrs in self.genuine_llrs]
        return 1 - np.array(ranks) / _GENUINE_SAMPLE_COUNT

    def compute_false_accept_rates(self, thresholds: np.ndarray | float) -> np.ndarray:
        """Interpolate each impostor type's rate on a log scale, along a new first axis."""
        log_curves = np.log(self.false_accept_curves.clip(min=_MIN_RATE))
        return np.exp([np.interp(thresholds, THRESHOLD_GRID, curve) for curve in log_curves])

    def compute_probe_rates(self, thresholds: np.ndarray) -> np.ndarray:
        """Count the `(2, thresholds)` rates of the real packets and of the real pools that pass."""
        rates = []
        for llrs in (self.probe_llrs[:, :-1], self.probe_llrs[:, -1]):
            rates.append(1 - np.searchsorted(np.sort(llrs, axis=None), thresholds) / llrs.size)
        return np.array(rates)


def _sample_genuine_llrs(template: np.ndarray, shared_fractions: np.ndarray) -> np.ndarray:
    """Sample packets and pools from a template's own model, and return their sorted LLRs."""
    rng = np.random.default_rng(0)
    draws = rng.standard_normal((_GENUINE_SAMPLE_COUNT, template.shape[-1]), np.float32)
    for block, degrees in ((CFO, CFO_DEGREES), (LEAKAGE, LEAKAGE_DEGREES), (SHAPE, SHAPE_DEGREES)):
        draws[:, block] /= np.sqrt(rng.chisquare(degrees, (_GENUINE_SAMPLE_COUNT, 1)) / degrees)
    counts = np.array([1, PROBES_PER_SESSION], np.float32)[:, None, None]
    noise_variances = template[NOISE_ROW] / counts
    stds = np.sqrt(template[DRIFT_ROW] + template[SCATTER_ROW] / counts + noise_variances)
    observation = Observation(template[MEAN_ROW] + stds * draws, noise_variances, counts[..., 0])
    block_llrs = compute_block_llrs(observation, template)
    return np.sort(GalleryLlrs.from_blocks(block_llrs, shared_fractions).local)


def assess_devices(
    devices: Sequence[DeviceStatistics],
    impostors: Sequence[SessionStatistics],
    cohort: np.ndarray,
    transient_free: Observation,
) -> list[DeviceRisk]:
    """Compare each device with the others, with real `impostors` and with simulated ones."""
    population = LocalPopulation([*(device.sessions[0] for device in devices), *impostors])
    risks = []
    for index, device in enumerate(devices):
        template_risks = [
            assess_template(template, index, population, cohort, transient_free)
            for template in device.templates
        ]
        shared_fractions = np.array([risk.shared_fractions for risk in template_risks])
        probe_llrs = np.max([risk.probe_llrs for risk in template_risks], axis=0)
        # Radios of one model share a shape, trimmed oscillators share a CFO, and many radios have
        # no leakage. Only a transmitter that differs can show that such a device is not typical.
        pool_llrs = probe_llrs[:, -1]
        has_contrast = bool(np.any(np.isfinite(pool_llrs) & (pool_llrs < 0)))
        risk = DeviceRisk(
            shared_fractions=shared_fractions,
            false_accept_curves=np.array([each.rates for each in template_risks]).sum(axis=0),
            genuine_llrs=_sample_genuine_llrs(device.templates[0].values, shared_fractions[0]),
            probe_llrs=probe_llrs,
            is_distinctive=has_contrast or any(map(has_measurable_leakage, device.sessions)),
        )
        risks.append(risk)
    return risks


def compute_false_accept_thresholds(false_accept_curves: np.ndarray, rate: float) -> np.ndarray:
    """Compute each device's LLR threshold at which no impostor type exceeds `rate`.

    Args:
        false_accept_curves: `(devices, types, thresholds)`, at the values of `THRESHOLD_GRID`.
    """
    worst_curves = -np.log(false_accept_curves.max(axis=1).clip(min=_MIN_RATE))
    thresholds = [np.interp(-np.log(rate), curve, THRESHOLD_GRID) for curve in worst_curves]
    return np.maximum(thresholds, MIN_THRESHOLD)


def allocate_budget(utilities: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Choose an option per device for a high total utility, with each total cost at most 1.

    Each constraint has a Lagrange multiplier, which rises while the constraint is violated.

    Args:
        utilities: `(devices, options)`.
        costs: `(devices, constraints, options)`. The last option must meet every constraint.
    """
    device_indices = np.arange(len(utilities))
    multipliers = np.full(costs.shape[1], 0.02 * len(utilities), np.float32)
    best_options = np.full(len(utilities), utilities.shape[1] - 1)
    best_utility = -np.inf
    for iteration in range(_MAX_ALLOCATION_ITERATIONS):
        options = np.argmax(utilities - multipliers @ costs, axis=1)
        totals = costs[device_indices, :, options].sum(axis=0)
        utility = utilities[device_indices, options].sum()
        if totals.max() <= 1 and utility > best_utility:
            best_options = options
            best_utility = utility
        if iteration < _ALLOCATION_ITERATIONS:
            multipliers *= totals.clip(0.5, 4.0)
        elif np.isfinite(best_utility):
            break
        else:
            multipliers *= np.where(totals > 1, np.maximum(totals, 1.1), 1).clip(max=4)
    return best_options


def select_false_accept_thresholds(risks: Sequence[DeviceRisk], max_rate: float) -> np.ndarray:
    """Choose thresholds at which the whole gallery accepts at most `max_rate` of impostors.

    The bound applies to the predicted rate of each impostor type, and to the counted rate of the
    local transmitters. Within it, the devices' total utility is maximised.
    """
    candidates = np.r_[_CANDIDATE_THRESHOLDS, UNREACHABLE_THRESHOLD]
    utilities = []
    costs = []
    for risk in risks:
        true_accept_rates = risk.compute_true_accept_rates(candidates).mean(axis=0)
        predicted_rates = risk.compute_false_accept_rates(candidates) / _SAFETY_FACTOR
        rates = np.vstack([predicted_rates, risk.compute_probe_rates(candidates)])
        rates[:, -1] = 0
        utility = np.log(true_accept_rates + _ACCEPTANCE_OFFSET)
        if not risk.is_distinctive:
            utility[:-1] = -np.inf
        utilities.append(utility)
        costs.append((rates / max_rate).astype(np.float32))
    return candidates[allocate_budget(np.array(utilities), np.array(costs))]


def select_false_reject_thresholds(risks: Sequence[DeviceRisk], rate: float) -> np.ndarray:
    """Choose the thresholds that `rate` of each device's packets are predicted to miss."""
    return np.array([np.quantile(risk.genuine_llrs[0], rate) for risk in risks])
