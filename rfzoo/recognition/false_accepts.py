"""The fraction of impostors that a template accepts at each threshold."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from rfzoo.features.likelihood_ratio import (
    DRIFT_ROW,
    MEAN_ROW,
    SCATTER_ROW,
    SHAPE,
    THRESHOLD_GRID,
    GalleryLlrs,
    Observation,
    compute_block_llrs,
)
from rfzoo.recognition.feature_batch import get_hz_per_ppm
from rfzoo.recognition.population import (
    LocalPopulation,
    estimate_prior_fractions,
    estimate_shared_fractions,
)
from rfzoo.recognition.templates import SessionStatistics, compute_modern_chip_probability

# The simulated types are cards and home devices as single packets, and then both as pools.
_CFO_SPANS_PPM = np.array([10.0, 40.0, 10.0, 40.0])[:, None]
# In each population, every nth impostor is given the enrolled device's hardware model.
_SAME_MODEL_STRIDES = (3, 7)
_GOLDEN_RATIO_FRACTION = 0.6180339887
# A rate is extrapolated at thresholds that fewer impostors than this reach.
_MIN_TAIL_COUNT = 5
_MIN_TAIL_RATE = 1e-5


class TemplateRisk(NamedTuple):
    """How one template compares with impostors. The rates are at the values of `THRESHOLD_GRID`.

    Attributes:
        shared_fractions: `(blocks,)`, as `discount_shared_llr` takes them.
        rates: `(types, thresholds)`, predicted for local impostors and each simulated type.
        probe_llrs: `(held-out transmitters, probes + 1)`; minus infinity for the device itself.
    """

    shared_fractions: np.ndarray
    rates: np.ndarray
    probe_llrs: np.ndarray


def sum_above_thresholds(llrs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Sum the `(types, impostors)` weights whose LLR reaches each value of `THRESHOLD_GRID`."""
    type_count = len(llrs)
    bin_count = len(THRESHOLD_GRID) + 1
    bins = np.searchsorted(THRESHOLD_GRID, llrs, "right")
    bins += bin_count * np.arange(type_count)[:, None]
    histogram = np.bincount(bins.ravel(), weights.ravel(), type_count * bin_count)
    descending_histogram = histogram.reshape(type_count, bin_count)[:, ::-1]
    return np.cumsum(descending_histogram, axis=1)[:, -2::-1]


def estimate_false_accept_rates(
    impostors: np.ndarray,
    compute_cfo_density: Callable[[np.ndarray], np.ndarray],
    template: np.ndarray,
    shared_fractions: np.ndarray,
) -> np.ndarray:
    """Estimate, by importance sampling of the CFO, the rate at which impostors pass.

    Args:
        impostors: `(types, impostors, 2 * features + 1)`, whose own CFOs are ignored.
        compute_cfo_density: from CFOs in hertz to each type's probability density per hertz.
        template: `(rows, features)`.

    Returns:
        `(types, thresholds)`, at the values of `THRESHOLD_GRID`.
    """
    impostor_count = impostors.shape[1]
    feature_count = impostors.shape[2] // 2
    # Draw the CFOs from a Cauchy proposal around the template's.
    scale_hz = 2 * np.sqrt(template[DRIFT_ROW, 0] + template[SCATTER_ROW, 0])
    quantiles = (np.arange(impostor_count) * _GOLDEN_RATIO_FRACTION + 0.5 / impostor_count) % 1
    draws = np.tan(np.pi * (quantiles - 0.5))
    cfos_hz = template[MEAN_ROW, 0] + scale_hz * draws
    weights = np.pi * scale_hz * (1 + draws**2) / impostor_count * compute_cfo_density(cfos_hz)
    weights = np.broadcast_to(weights, impostors.shape[:2])
    # Fortran order makes each feature contiguous, which is how the LLR functions read them.
    impostors = np.moveaxis(np.moveaxis(impostors, 2, 0).copy(), 0, 2)
    impostors[..., 0] = cfos_hz

    features = impostors[..., :feature_count]
    observation = Observation(features, impostors[..., feature_count:-1], impostors[..., -1])
    llrs = GalleryLlrs.from_blocks(compute_block_llrs(observation, template), shared_fractions)
    rates = sum_above_thresholds(llrs.local, weights)
    counts = sum_above_thresholds(llrs.local, weights > 0)
    # Extrapolate past the last few impostors: an LLR's tail decays at least as fast as exp(-LLR).
    tail_start = np.maximum(np.sum(counts >= _MIN_TAIL_COUNT, axis=1, keepdims=True) - 1, 0)
    tail_start_rates = np.maximum(np.take_along_axis(rates, tail_start, 1), _MIN_TAIL_RATE)
    tail_rates = tail_start_rates * np.exp(THRESHOLD_GRID[tail_start] - THRESHOLD_GRID)
    return np.where(np.arange(len(THRESHOLD_GRID)) < tail_start, rates, tail_rates).clip(max=1)


def _adapt_cohort(cohort: np.ndarray, template: np.ndarray, shared_fraction: float) -> np.ndarray:
    """Copy `cohort`, and centre some of its impostors on the template's shape.

    Real radios of one model may share a shape that no simulated radio has, so some impostors vary
    about it as simulated cards do. A further `shared_fraction` have no shape of their own.
    """
    cohort = cohort.copy(order="K")
    feature_count = template.shape[1]
    shapes = cohort[..., :feature_count][..., SHAPE]
    population_index = int(compute_modern_chip_probability(template[MEAN_ROW]) > 0.5)
    stride = _SAME_MODEL_STRIDES[population_index]
    card_shapes = shapes[::2, ::stride]
    deviations = card_shapes - card_shapes.mean(axis=1, keepdims=True)
    shapes[population_index::2, ::stride] = template[MEAN_ROW, SHAPE] + deviations

    rng = np.random.default_rng(0)
    is_shapeless = rng.random(cohort.shape[1]) < shared_fraction
    variances = cohort[:, is_shapeless, feature_count:-1][..., SHAPE]
    draws = rng.standard_normal(variances.shape, np.float32)
    shapes[:, is_shapeless] = template[MEAN_ROW, SHAPE] + np.sqrt(variances) * draws
    return cohort


def assess_template(
    template: SessionStatistics,
    owner_index: int,
    population: LocalPopulation,
    cohort: np.ndarray,
    transient_free: Observation,
) -> TemplateRisk:
    """Compare a template with the local population and with the simulated `cohort`.

    Args:
        owner_index: the index of the template's own device in `population`.
        cohort: `(types, impostors, 2 * features + 1)`, from the `Fingerprint` layer.
        transient_free: simulated packets that lack their turn-on transient.
    """
    values = template.values
    is_other = population.held_out_indices != owner_index
    probes = population.get_probes(population.held_out_indices, template.frequency_hz)
    block_llrs = compute_block_llrs(probes, values)
    shared_fractions = estimate_shared_fractions(
        np.array(block_llrs)[:, is_other, :-1], estimate_prior_fractions(transient_free, values)
    )
    probe_llrs = GalleryLlrs.from_blocks(block_llrs, shared_fractions).local
    probe_llrs[~is_other] = -np.inf

    compute_local_density = partial(
        population.compute_cfo_density, frequency_hz=template.frequency_hz
    )

    def compute_simulated_density(cfos_hz: np.ndarray) -> np.ndarray:
        # Unknown hardware may trim its oscillator as the local transmitters do.
        spans_hz = _CFO_SPANS_PPM * get_hz_per_ppm(template.frequency_hz)
        is_in_span = np.abs(cfos_hz - template.cfo_hz) < spans_hz / 2
        return np.maximum(is_in_span / spans_hz, compute_local_density(cfos_hz))

    simulated = _adapt_cohort(cohort, values, shared_fractions[-1])
    simulated_rates = estimate_false_accept_rates(
        simulated, compute_simulated_density, values, shared_fractions
    )
    if not is_other.any():
        return TemplateRisk(shared_fractions, simulated_rates, probe_llrs)
    local_rates = estimate_false_accept_rates(
        population.get_impostors(owner_index), compute_local_density, values, shared_fractions
    )
    local_rates = np.repeat(local_rates, len(simulated_rates) // len(local_rates), axis=0)
    # The simulated rates lose weight as the population grows, and never lower the local rates.
    rates = local_rates + population.prior_weight * np.maximum(simulated_rates - local_rates, 0)
    return TemplateRisk(shared_fractions, rates, probe_llrs)
