"""Measure accuracy on unseen simulated receivers and days, with the same search for each model.

    python benchmarks/unseen_receivers.py [TESTBED ...] [--per-cell N] [--models A B] [--workers 1]

No design choice was tuned on simulator seeds 4 to 6. Each draws different devices and channels,
seeds the training, and tests a different fold of an `unseen-` protocol. Finished runs are kept in
runs/unseen-receivers.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

import rfzoo
from rfzoo.cli.printing import print_table
from rfzoo.data import Snapshots
from rfzoo.data.simulator import SUBSET_PHYSICS, simulate_subset

OUTPUT_DIRECTORY = Path("runs/unseen-receivers")
SEEDS = (4, 5, 6)
TRIAL_COUNT = 4
MAIN_MODELS = ("ib_rff", "wavemlp", "preamble_net")
ALL_MODELS = (*MAIN_MODELS, "patch_hamiltonian")
# IB-RFF's authors add a second stage with the HSIC term.
METHODS = {"ib_rff": "hsic"}
# An L-STF exceeds this autocorrelation at any SNR above -3 dB, and other traffic does not.
MIN_STF_CORRELATION = 0.3


class Testbed(NamedTuple):
    subset: str
    snapshots_per_cell: int
    models: tuple[str, ...]


TESTBEDS = {
    "manysig": Testbed("manysig", 50, ALL_MODELS),
    "manyrx": Testbed("manyrx", 10, ALL_MODELS),
    "manytx": Testbed("manytx", 2, MAIN_MODELS),
    "cfo-and-settling": Testbed("manysig", 50, ALL_MODELS),
}


def detect_preambles(data: Snapshots) -> np.ndarray:
    """Return a mask of the snapshots that repeat with the L-STF's period of 20 samples."""
    signal = data.signal
    correlation = np.sum(signal[:, 60:180] * signal[:, 40:160].conj(), axis=1)
    energy = np.sum(abs(signal[:, 50:170]) ** 2, axis=1)
    return abs(correlation) > MIN_STF_CORRELATION * energy


def run_model(
    testbed_name: str, per_cell: int | None, seed: int, model_name: str
) -> tuple[float, float, int]:
    """Search and train one model. Return its accuracy (%), error on preambles (%) and epochs."""
    from rfzoo.experiments import Benchmark, Entry

    testbed = TESTBEDS[testbed_name]
    physics = SUBSET_PHYSICS[testbed.subset]
    if testbed_name == "cfo-and-settling":
        physics = physics.restrict_to_cfo_and_settling()
    per_cell = per_cell or testbed.snapshots_per_cell
    data = simulate_subset(testbed.subset, per_cell=per_cell, physics=physics, seed=seed)
    directory = OUTPUT_DIRECTORY / testbed_name / f"{model_name}-{seed}"
    benchmark = Benchmark(
        f"unseen-{testbed.subset}",
        directory,
        data=data,
        entries=[Entry(model_name, METHODS.get(model_name))],
        cases=f"fold-{SEEDS.index(seed) + 1}",
        seeds=[seed],
        trials=TRIAL_COUNT,
    )
    (record,) = benchmark.run(progress=False, isolate=False)
    if record.error:
        raise RuntimeError(record.error)

    case = benchmark.jobs[0].case_split
    test_data = case.data.take(case.split.test)
    preambles = test_data.take(detect_preambles(test_data))
    scores = rfzoo.evaluate(directory / record.model, preambles, progress=False)
    preamble_error = 100 - 100 * scores["accuracy"]
    metrics = (100 * record.accuracy, preamble_error, len(record.training["history"]))
    print(f"Simulated {testbed_name}, seed {seed}, {model_name}: {metrics}", flush=True)
    return metrics


def format_mean_rows(results: dict[str, list], decimals: int) -> list[tuple[str, ...]]:
    """Format a row for each model, with the mean and standard deviation of each metric."""
    rows = []
    for model_name, metrics_by_seed in results.items():
        cells = [
            f"{values.mean():.{decimals}f} ± {values.std(ddof=1):.{decimals}f}"
            for values in np.transpose(metrics_by_seed)
        ]
        rows.append((model_name, *cells))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("testbeds", nargs="*", default=list(TESTBEDS))
    parser.add_argument("--per-cell", type=int, help="The snapshots in a cell of every testbed.")
    parser.add_argument("--models", nargs="+", help="Default: each testbed's own.")
    parser.add_argument("--workers", type=int, default=1, help="How many processes train at once.")
    arguments = parser.parse_args()
    header = "model", "accuracy, %", "errors on preambles, %", "epochs"
    with ProcessPoolExecutor(arguments.workers, multiprocessing.get_context("spawn")) as pool:
        futures = {
            (name, model_name): [
                pool.submit(run_model, name, arguments.per_cell, seed, model_name) for seed in SEEDS
            ]
            for name in arguments.testbeds
            for model_name in arguments.models or TESTBEDS[name].models
        }
        for name in arguments.testbeds:
            results = {
                model_name: [future.result() for future in futures[name, model_name]]
                for model_name in arguments.models or TESTBEDS[name].models
            }
            rows = format_mean_rows(results, decimals=2)
            print_table(f"Simulated {name}, three seeds", header, rows)


if __name__ == "__main__":
    main()
