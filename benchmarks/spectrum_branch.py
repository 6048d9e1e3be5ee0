"""Measure what the spectrum branch of preamble_net costs on unseen simulated receivers and days.

    python benchmarks/spectrum_branch.py

Simulator seeds 4 to 6 took no part in the design. The testbed is ManyTx, on which the branch has
the most training links to memorise.
"""

import numpy as np

import rfzoo
from rfzoo.data.simulator import simulate_subset

SEEDS = (4, 5, 6)
SNAPSHOTS_PER_CELL = 5
SETTINGS = {"default": {}, "release 0.1": {"spectrum": 0, "augmentation": 1.0}}


def measure_accuracies(seed: int) -> list[float]:
    """Return the test accuracy, in percent, with each of `SETTINGS`."""
    data = simulate_subset("manytx", per_cell=SNAPSHOTS_PER_CELL, seed=seed)
    held_out = {"test_receivers": data.receiver.names[::4], "test_days": data.day.names[2:]}
    runs = [
        rfzoo.fit(data, settings=settings, seed=seed, progress=False, **held_out)
        for settings in SETTINGS.values()
    ]
    return [100 * run.record["test"]["accuracy"] for run in runs]


def main() -> None:
    default, former = np.transpose([measure_accuracies(seed) for seed in SEEDS])
    for name, values in zip(
        [*SETTINGS, "difference"], (default, former, default - former), strict=True
    ):
        print(
            f"Simulated, {name}: {values.mean():.1f} ± {values.std(ddof=1):.1f} {values.round(1)}"
        )


if __name__ == "__main__":
    main()
