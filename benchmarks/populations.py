"""The false-accept bound and the acceptance rate of galleries, on simulated populations.

    python benchmarks/populations.py [--galleries 10] [--cohort 0]

Seeds below 100 tuned the decision rule, and seeds from 1000 trained the embedding.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

import rfzoo
from rfzoo.cli.printing import print_table
from rfzoo.data import Snapshots
from rfzoo.data.simulator import HOME, Physics, simulate
from rfzoo.dsp import preamble
from rfzoo.dsp.stf_restoration import restore_stf_start
from rfzoo.presets import DEFAULT_EMBEDDING

# From the devices' numbers, a day, a packet count and a seed, to labelled snapshots.
Generator = Callable[[range, int, int, int], Snapshots]
FIRST_SEED = 700
IMPOSTOR_NUMBERS = range(100, 400)
FIRST_COHORT_NUMBER = 400
FFT_LENGTH = 512
LEAD_SAMPLES = 32
MISSING_SAMPLES = 40


def generate_ideal_cards(numbers: range, day: int, packet_count: int, seed: int) -> Snapshots:
    """Generate cards that differ only in leakage and CFO, without rfzoo's simulator."""
    waveform = preamble.generate_preamble(25e6) * preamble.UNIT_POWER_GAIN
    frequencies = np.fft.fftfreq(FFT_LENGTH)
    signals = []
    for number in numbers:
        card_rng = np.random.default_rng([seed, number])
        rng = np.random.default_rng([seed, number, day + 1])
        leakage = (card_rng.normal(0, 0.04, 2) + rng.normal(0, 0.002, 2)) @ [1, 1j]
        cfo_hz = card_rng.uniform(-28e3, -4e3) + rng.normal(0, 200)
        # Four echoes, with a total power of -6 dB.
        echoes = np.exp(-2j * np.pi * np.outer(frequencies, rng.exponential(1.5, 4)))
        channel = 1 + echoes @ (rng.normal(0, 0.177, (4, 2)) @ [1, 1j])
        delays = rng.uniform(-1.5, 1.5, (packet_count, 1))
        spectrum = np.fft.fft(np.pad(waveform + leakage, (LEAD_SAMPLES, 0)), FFT_LENGTH) * channel
        signal = np.fft.ifft(spectrum * np.exp(-2j * np.pi * frequencies * delays))
        signal = signal[:, LEAD_SAMPLES : LEAD_SAMPLES + 256]
        cycles = rng.normal(cfo_hz, 400, (packet_count, 1)) * np.arange(256) / 25e6
        signal *= np.exp(2j * np.pi * (cycles + rng.random((packet_count, 1))))
        noise_std = np.sqrt(np.mean(abs(signal) ** 2) / 2) * 10 ** (-rng.uniform(15, 30) / 20)
        signals.append(signal + rng.normal(0, noise_std, (*signal.shape, 2)) @ [1, 1j])
    names = np.repeat([f"tx{number}" for number in numbers], packet_count)
    return Snapshots.from_arrays(np.concatenate(signals), names, origin="simulated")


def generate_simulated(
    physics: Physics, numbers: range, day: int, packet_count: int, seed: int
) -> Snapshots:
    names = [f"tx{number}" for number in numbers]
    return simulate(names, 1, f"day{day}", packet_count, physics=physics, seed=seed, progress=False)


def generate_restored_cards(numbers: range, day: int, packet_count: int, seed: int) -> Snapshots:
    """Generate cards whose first 1.6 µs are copies of later samples, as SMoRFFI's are."""
    data = generate_simulated(Physics(), numbers, day, packet_count, seed)
    signal = restore_stf_start(data.signal[:, MISSING_SAMPLES:], MISSING_SAMPLES, data.sample_rate)
    return Snapshots.from_arrays(signal, np.asarray(data.transmitter), origin="simulated")


def create_trimmed_generator(limit_hz: float) -> Generator:
    return partial(generate_simulated, replace(HOME, offset_range_hz=(-limit_hz, limit_hz)))


POPULATIONS: dict[str, tuple[Generator, int]] = {
    "20 cards like WiSig's": (partial(generate_simulated, Physics()), 20),
    "20 cards with only leakage and CFO": (generate_ideal_cards, 20),
    "A home of 8, within 20 ppm": (partial(generate_simulated, HOME), 8),
    "A home of 6, trimmed to 10 kHz": (create_trimmed_generator(10e3), 6),
    "A home of 6, trimmed to 2 kHz": (create_trimmed_generator(2e3), 6),
    "One card like WiSig's": (partial(generate_simulated, Physics()), 1),
    "One card with only leakage and CFO": (generate_ideal_cards, 1),
    "One card, and no card has its first 1.6 µs": (generate_restored_cards, 1),
}


def measure_gallery(
    embedding: object, generate: Generator, device_count: int, cohort_size: int, seed: int
) -> list[float]:
    """Return the rates of named packets, named senders, misnamed packets and accepted impostors."""
    cohort_numbers = range(FIRST_COHORT_NUMBER, FIRST_COHORT_NUMBER + cohort_size)
    cohort = generate(cohort_numbers, 0, 10, seed) if cohort_size else None
    gallery = rfzoo.enroll(generate(range(device_count), 0, 20, seed), embedding, cohort=cohort)
    genuine = generate(range(device_count), 1, 10, seed)
    result = rfzoo.identify(gallery, genuine)
    names = np.array([packet["verdict"] or "" for packet in result["packets"]])
    is_correct = names == np.asarray(genuine.transmitter)
    named_devices = {
        sender["verdict"]
        for sender in result["fused"]
        if sender["sender"].split(",")[0] == sender["verdict"]
    }
    counts = rfzoo.identify(gallery, generate(IMPOSTOR_NUMBERS, 1, 1, seed))["counts"]
    return [
        is_correct.mean(),
        len(named_devices) / device_count,
        np.mean((names != "") & ~is_correct),
        counts["known"] / sum(counts.values()),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--galleries", type=int, default=10)
    parser.add_argument("--cohort", type=int, default=0, help="Unenrolled transmitters to give.")
    arguments = parser.parse_args()
    embedding = rfzoo.load(DEFAULT_EMBEDDING)
    rows = []
    for name, (generate, device_count) in POPULATIONS.items():
        rates = [
            measure_gallery(embedding, generate, device_count, arguments.cohort, seed)
            for seed in range(FIRST_SEED, FIRST_SEED + arguments.galleries)
        ]
        percents = 100 * np.transpose(rates)
        cells = [f"{values.mean():.1f} ± {values.std():.1f}" for values in percents]
        rows.append((name, *cells, f"{percents[-1].max():.1f}"))
    header = ("", "packets named", "senders named", "misnamed", "impostors accepted", "worst")
    print_table("Percent, simulated", header, rows)


if __name__ == "__main__":
    main()
