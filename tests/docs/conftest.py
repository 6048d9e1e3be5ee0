"""Input files and reduced workloads, with which the docs' examples run as written."""

import functools
import json
import pickle
from pathlib import Path

import keras
import numpy as np
import pytest

import rfzoo
import rfzoo.inference.export  # It must bind `simulate` before a fixture patches that.
from rfzoo import models
from rfzoo.data import save_npz, simulator
from rfzoo.data.simulator import Physics, simulate, simulate_recording, simulate_subset
from rfzoo.data.wisig import get_manual_directory, write_compact
from rfzoo.data.wisig.catalog import SUBSETS
from rfzoo.experiments import Benchmark, benchmark, external, jobs, search
from rfzoo.experiments.case_splits import build_case_splits
from rfzoo.inference import adaptation
from rfzoo.methods import Method
from rfzoo.recognition import cohort
from rfzoo.training import Recipe
from tests.public_datasets.reference_files import (
    get_oracle_path,
    write_lora_file,
    write_oracle_file,
)

SEPARABLE_PHYSICS = Physics(offset_range_hz=(-100e3, 100e3), snr_spread_db=0, stray_share=0)
SMALL_TRANSFORMER = {"width": 8, "depth": 1, "num_heads": 1}


@functools.cache
def simulate_small_subset(name, equalized=False, receivers=None, days=None):
    transmitters = SUBSETS[name].transmitters[:3]
    per_cell = 8 if receivers and days else 2
    if name == "manytx":
        transmitters = SUBSETS[name].transmitters[:5]
        receivers = SUBSETS[name].receivers[:4]
    selection = {"transmitters": transmitters, "receivers": receivers, "days": days}
    return simulate_subset(name, equalized=equalized, per_cell=per_cell, **selection)


def simulate_reduced_subset(name, *, equalized=False, receivers=None, days=None, **_):
    # The cache needs hashable arguments.
    selections = [tuple(names) if isinstance(names, list) else names for names in (receivers, days)]
    return simulate_small_subset(name, equalized, *selections)


def write_recording(path, device, day="day0", datatype="cf32_le"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    options = {"seconds": 0.01, "sample_rate": 20e6, "physics": SEPARABLE_PHYSICS, "day": day}
    samples = simulate_recording(device, **options).samples.view("float32")
    peak = {"ci16_le": 2e4, "ci8": 100}.get(datatype, 1)
    dtype = {"ci16_le": "<i2", "ci8": "i1"}.get(datatype, "<f4")
    (samples * (peak / np.abs(samples).max())).astype(dtype).tofile(path)


def write_sigmf(path, device):
    write_recording(Path(path).with_suffix(".sigmf-data"), device)
    metadata = {"core:datatype": "cf32_le", "core:sample_rate": 20e6, "core:version": "1.0.0"}
    Path(path).write_text(json.dumps({"global": metadata, "captures": [], "annotations": []}))


def write_snapshots(path, devices, receivers="desk", days="day0", per_cell=10):
    save_npz(simulate(devices, receivers, days, per_cell, physics=SEPARABLE_PHYSICS), path)


def write_trained_run(path):
    rfzoo.fit(simulate_small_subset("manysig"), "cnn", out=path)


def write_full_wisig(_):
    path = Path("full_wisig/pkl_wifi_2021_03_01/dataset_2021_03_01_node1-1.pkl")
    path.parent.mkdir(parents=True)
    cells = list(simulate(2, 1, 1, 2).iq.reshape(2, 2, 256, 2).astype(float))
    path.write_bytes(pickle.dumps({"node_list": ["1-10", "14-7"], "data": cells}))


def write_lora_download(_):
    for seed, receiver in enumerate(["rtl_1", "n210_1", "n210_2"]):
        path = get_manual_directory() / "lora_rffi" / f"{receiver}_test.h5"
        write_lora_file(path, [31, 32] * 4, seed)


def write_oracle_download(_):
    for distance in (2, 8):
        path = get_oracle_path(get_manual_directory() / "oracle", "3123D52", distance, run=1)
        write_oracle_file(path, frame_count=2)


def write_manual_download(name):
    subsets = simulate_small_subset(name), simulate_small_subset(name, equalized=True)
    write_compact(get_manual_directory() / f"{SUBSETS[name].name}.pkl", *subsets)


# The function that writes each input file of the examples, by the file's name.
FILE_WRITERS = {
    "capture.dat": lambda path: write_recording(path, "phone", datatype="ci16_le"),
    "capture.sigmf-meta": lambda path: write_sigmf(path, "phone"),
    "captures.npz": lambda path: write_snapshots(path, "a,b", "roof,hall", "monday,friday"),
    "devices": lambda _: [write_recording(f"devices/{name}/1.bin", name) for name in "ab"],
    "devices/": lambda _: [write_sigmf(f"devices/{name}/1.sigmf-meta", name) for name in "ab"],
    "full_wisig/": write_full_wisig,
    "lab.npz": lambda path: write_snapshots(path, "a,b", "roof,hall,desk", "mon,tue"),
    "lora_rffi/receivers": write_lora_download,
    "my_cut.pkl": lambda path: write_compact(path, simulate_small_subset("manysig"), None),
    "oracle": write_oracle_download,
    "other.npz": lambda path: write_snapshots(path, "a,b"),
    "phone-on-new-radio.npz": lambda path: write_snapshots(path, "phone", "roof"),
    "phone.bin": lambda path: write_recording(path, "phone", datatype="ci16_le"),
    "runs/a": write_trained_run,
    "runs/mine": lambda path: Benchmark("unseen-manysig", path, models="patch_mlp,cnn").run(),
    "runs/one": write_trained_run,
    "small.npz": lambda path: save_npz(simulate_small_subset("manysig"), path),
    "today.bin": lambda path: write_recording(path, "b"),
    "today.sigmf-meta": lambda path: write_sigmf(path, "phone"),
    "traffic.npz": lambda path: save_npz(
        simulate_small_subset("manysig").select(receivers="1-1"), path
    ),
    "tv-later.npz": lambda path: write_snapshots(path, "tv", days="day1"),
    "tv.npz": lambda path: write_snapshots(path, "tv"),
}


class MyMethod(Method):
    def terms(self, batch):
        return {"size": keras.ops.mean(batch.features**2)}


def build_custom_backbone(length):
    inputs = keras.Input((length, 2))
    return keras.Model(inputs, keras.layers.Dense(4)(keras.layers.Flatten()(inputs)))


@pytest.fixture
def file_writers():
    return FILE_WRITERS


@pytest.fixture
def user_namespace():
    """The user-defined names that the examples refer to."""
    return {
        "MyMethod": MyMethod,
        "my_backbone": build_custom_backbone,
        "my_training": lambda *_: lambda iq: np.zeros(len(iq), int),
    }


def force_arguments(function, **forced):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **(kwargs | forced)))


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """An empty working directory, with simulated files in place of the WiSig downloads."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    # TFDS reads that variable once, when it is imported.
    monkeypatch.setattr("tensorflow_datasets.core.constants.DATA_DIR", str(tmp_path / "tfds"))
    for name in ("manytx", "manysig"):
        write_manual_download(name)
    return tmp_path


@pytest.fixture
def reduced_workloads(working_directory, eager_execution, monkeypatch):
    """Narrow models, one step per fit, one split per benchmark and one trial per search."""
    monkeypatch.setattr(simulator, "simulate_subset", simulate_reduced_subset)
    monkeypatch.setattr(simulator, "simulate", force_arguments(simulate, per_cell=2))
    monkeypatch.setattr(cohort, "_DEVICES_PER_SIMULATION", 6)
    for name, entry in models.ZOO.items():
        if "resnet" in name or name == "drift":
            backbone = force_arguments(entry.backbone, width=16)
        elif "transformer" in name:
            backbone = force_arguments(entry.backbone, **SMALL_TRANSFORMER)
        else:
            continue
        monkeypatch.setitem(models.ZOO, name, entry._replace(backbone=backbone))

    def limit_to_one_step(recipe, check=Recipe.__post_init__):
        check(recipe)
        vars(recipe).update(epochs=1, least_steps=1, batch_size=512)

    def build_first_split(protocol, data, cases, seeds, scale):
        return build_case_splits(protocol, data, [protocol.select_cases(cases)[0].name], 1, scale)

    monkeypatch.setattr(Recipe, "__post_init__", limit_to_one_step)
    monkeypatch.setattr(benchmark, "build_case_splits", build_first_split)
    monkeypatch.setattr(external, "build_case_splits", build_first_split)
    monkeypatch.setattr(benchmark, "measure_seconds_per_snapshot", lambda *_: 0.0)
    monkeypatch.setattr(jobs, "count_multiply_adds", lambda _: None)
    monkeypatch.setattr(Benchmark, "run", force_arguments(Benchmark.run, isolate=False))
    monkeypatch.setattr(search, "tune", force_arguments(search.tune, trials=1, isolate=False))
    monkeypatch.setattr(adaptation.fine_tune, "__defaults__", (1e-4, 1))
    monkeypatch.setattr(adaptation, "fine_tune", force_arguments(adaptation.fine_tune, steps=1))


@pytest.fixture
def stub_backbones(reduced_workloads, monkeypatch):
    """The zoo with one small network in place of its deep ones, under the same signatures."""

    def build_stub_backbone(length=256, **_):
        inputs = keras.Input((length, 2), name="iq")
        x = rfzoo.layers.NormalizeIQ(name="normalize")(inputs)
        x = keras.layers.Dense(4, use_bias=False)(keras.layers.Flatten()(x))
        return keras.Model(inputs, keras.layers.BatchNormalization(center=False, scale=False)(x))

    for name, entry in models.ZOO.items():
        backbone = functools.wraps(entry.backbone)(force_arguments(build_stub_backbone))
        monkeypatch.setitem(models.ZOO, name, entry._replace(backbone=backbone))
