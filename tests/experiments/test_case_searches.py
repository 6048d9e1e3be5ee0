"""`benchmark --trials`: a search for every entry inside every case."""

import json
from dataclasses import replace
from typing import NamedTuple

import keras
import numpy as np
import pytest

from rfzoo.data import Snapshots
from rfzoo.experiments import Benchmark, Entry, benchmark, read_records, write_report
from rfzoo.experiments.jobs import TaskResult
from rfzoo.experiments.report.baselines import find_baseline
from rfzoo.experiments.report.sections import build_sections
from rfzoo.experiments.runner import RunnerTask
from rfzoo.experiments.search.hypermodel import TrainedTrial, ZooHyperModel
from rfzoo.training.config import read_run_arguments
from tests.assertions import raises_user_error

UNSEEN_RECEIVER_PROTOCOL = """
format_version = 2
seeds = 2
data.source = "unused.npz"
settings.learning_rate = 0.1

[rows]
test.days = ["day2"]
disjoint = ["receiver", "day"]

[[cases]]
name = "first"
test.receivers = ["rx0"]

[[cases]]
name = "second"
test.receivers = ["rx1"]
"""
RANDOM_SPLIT_PROTOCOL = """
format_version = 2
seeds = 2
data.source = "unused.npz"
rows.fractions = [0.7, 0, 0.3]
"""


class TrialCall(NamedTuple):
    hypermodel: ZooHyperModel
    values: dict


def build_linear_backbone(length):
    inputs = keras.Input((length, 2))
    return keras.Model(inputs, keras.layers.Dense(4)(keras.layers.Flatten()(inputs)))


def list_samples(data):
    return {iq.tobytes() for iq in data.iq}


@pytest.fixture(scope="module")
def noisy_tones():
    """Three transmitters at five receivers on three days, with few enough samples to be hard."""
    transmitters, receivers, days, _ = np.indices((3, 5, 3, 12)).reshape(4, -1)
    noise = np.random.default_rng(0).normal(0, 1, (len(days), 8))
    iq = np.exp(0.7j * np.outer(transmitters + 1, np.arange(8))) + noise
    indices_by_prefix = {"tx": transmitters, "rx": receivers, "day": days}
    labels = [np.char.add(key, indices.astype(str)) for key, indices in indices_by_prefix.items()]
    return Snapshots.from_arrays(iq, *labels, origin="simulated", source="tones")


@pytest.fixture
def create_benchmark(tmp_path, noisy_tones):
    def create(protocol=UNSEEN_RECEIVER_PROTOCOL, out="runs", **options):
        protocol_path = tmp_path / "protocol.toml"
        protocol_path.write_text(protocol)
        defaults = {"data": noisy_tones, "entries": [Entry(build_linear_backbone)], "trials": 3}
        return Benchmark(protocol_path, tmp_path / out, **defaults | options)

    return create


@pytest.fixture
def trial_calls(monkeypatch):
    """The calls of a fake trial, which scores its learning rate. Runs return their settings."""
    calls = []

    def train_trial(hypermodel, values, *_, **__):
        calls.append(TrialCall(hypermodel, values))
        return TrainedTrial(None, values.get("learning_rate", 0), None)

    def create_task(jobs, *_, **__):
        records = [
            job.record.model_copy(update={"error": str(job.config.settings)}) for job in jobs
        ]
        return RunnerTask(lambda: TaskResult(records, {}))

    monkeypatch.setattr(ZooHyperModel, "train_trial", train_trial)
    monkeypatch.setattr(benchmark, "create_task", create_task)
    return calls


def test_changing_the_test_snapshots_changes_nothing_that_a_search_chose(
    create_benchmark, noisy_tones, tmp_path, eager_execution
):
    # This covers the test split, and the snapshots that share only its receiver or its day.
    is_held_out = noisy_tones.get_selection_mask(receivers="rx0")
    is_held_out |= noisy_tones.get_selection_mask(days="day2")
    iq = noisy_tones.iq.copy()
    iq[is_held_out] = np.random.default_rng(1).normal(size=iq[is_held_out].shape)
    datasets = {"original": noisy_tones, "changed": replace(noisy_tones, iq=iq)}

    records = []
    trial_results = []
    for name, data in datasets.items():
        plan = create_benchmark(out=name, data=data, cases="first", seeds=1, epochs=2)
        (record,) = plan.run(isolate=False, progress=False)
        records.append(record)
        store_path = tmp_path / name / record.search.directory / "state/search.json"
        trials = json.loads(store_path.read_text())["trials"]
        trial_results.append([(trial["values"], trial["score"]) for trial in trials])
    original, changed = records
    assert trial_results[0] == trial_results[1]
    assert len({score for _, score in trial_results[0]}) > 1
    assert original.search.chosen == changed.search.chosen
    assert original.test != changed.test

    assert original.search.score == max(score for _, score in trial_results[0])
    assert original.training["settings"].items() >= original.search.chosen.items()
    best_path = tmp_path / "original" / original.search.directory / "best.json"
    expected_settings = {"epochs": 2, **original.search.chosen}
    assert read_run_arguments(best_path)["settings"] == expected_settings
    assert read_records(tmp_path / "original") == [original]
    write_report(tmp_path / "original", html=False)
    markdown = (tmp_path / "original/report.md").read_text()
    assert "3 trials" in markdown
    assert f"learning_rate={original.search.chosen['learning_rate']:.3g}" in markdown


def test_every_entry_has_one_budget_and_the_same_validation_data(create_benchmark, trial_calls):
    entries = [Entry(build_linear_backbone, method) for method in ("erm", "dann")]
    plan = create_benchmark(entries=entries)
    records = plan.run(isolate=False, progress=False)
    # The two seeds share the search of each entry and case.
    assert (len(records), len(trial_calls)) == (8, 2 * 2 * 3)
    assert [list(record.search.chosen) for record in records[:2]] == [
        ["learning_rate", "augmentation"],
        ["learning_rate", "augmentation", "adversary"],
    ]
    assert trial_calls[0].values["learning_rate"] == 0.1
    for record in records:
        assert f"'learning_rate': {record.search.chosen['learning_rate']}," in record.error

    erm_rows, dann_rows, other_case_rows = (call.hypermodel.rows for call in trial_calls[:7:3])
    assert list_samples(erm_rows.unseen) == list_samples(dann_rows.unseen)
    for rows, test_receiver in ((erm_rows, "rx0"), (other_case_rows, "rx1")):
        training_data = rows.data.take(rows.split.train)
        assert test_receiver not in rows.data.receiver.names
        assert set(training_data.receiver.names).isdisjoint(rows.unseen.receiver.names)
        assert (training_data.day.names, rows.unseen.day.names) == (("day0",), ("day1",))


def test_entries_try_the_same_values_of_shared_settings(create_benchmark, trial_calls):
    entries = [Entry(build_linear_backbone, method) for method in ("erm", "dann")]
    create_benchmark(entries=entries, trials=5).run(isolate=False, progress=False)
    erm_values, dann_values = (
        [(call.values["learning_rate"], call.values["augmentation"]) for call in calls]
        for calls in (trial_calls[1:5], trial_calls[6:10])
    )
    assert erm_values == dann_values
    # Each quarter of the logarithmic range has one draw.
    counts, _ = np.histogram([rate for rate, _ in erm_values], np.geomspace(3e-5, 3e-2, 5))
    assert counts.tolist() == [1, 1, 1, 1]


def test_seeds_with_different_test_snapshots_have_separate_searches(create_benchmark, trial_calls):
    plan = create_benchmark(RANDOM_SPLIT_PROTOCOL)
    records = plan.run(isolate=False, progress=False)
    assert [record.search.seed for record in records] == [0, 1]
    for job, call in zip(plan.jobs, trial_calls[::3], strict=True):
        test_data = job.case_split.data.take(job.case_split.split.test)
        assert list_samples(call.hypermodel.rows.data).isdisjoint(list_samples(test_data))
        assert call.hypermodel.rows.scored_count > 0


def test_interrupted_search_resumes(create_benchmark, trial_calls, monkeypatch):
    train_trial = ZooHyperModel.train_trial

    def interrupt_fifth_trial(*arguments, **options):
        if len(trial_calls) == 4:
            raise KeyboardInterrupt
        return train_trial(*arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ZooHyperModel, "train_trial", interrupt_fifth_trial)
        create_benchmark().run(isolate=False, progress=False)
    monkeypatch.setattr(benchmark, "_measure_training_speed", lambda job: (1.0, 0.0))
    assert create_benchmark().estimate_seconds() == 2 + 4
    create_benchmark().run(isolate=False, progress=False)
    assert len(trial_calls) == 6


def test_settings_of_an_entry_or_an_override_are_not_searched(create_benchmark, trial_calls):
    entries = [
        Entry(build_linear_backbone, "dann", learning_rate=0.01),
        Entry(build_linear_backbone, learning_rate=0.01),
    ]
    plan = create_benchmark(entries=entries, settings={"augmentation": 0}, cases="first", seeds=1)
    dann_record, erm_record = plan.run(isolate=False, progress=False)
    assert list(dann_record.search.chosen) == ["adversary"]
    assert erm_record.search is None
    (section,) = build_sections([dann_record, erm_record])
    assert any(erm_record.entry.name in caveat for caveat in section.list_caveats())


def test_tuned_method_is_compared_with_tuned_erm(create_benchmark):
    entries = [Entry(build_linear_backbone, method, name=method) for method in ("erm", "dann")]
    jobs = [*create_benchmark(entries=entries).jobs]
    jobs += create_benchmark(entries=entries, trials=None).jobs
    (section,) = build_sections([job.record for job in jobs])
    assert find_baseline(section, "dann (trials=3)") == "erm (trials=3)"
    assert find_baseline(section, "dann") == "erm"


def test_failed_search_fails_its_runs_and_is_retried(create_benchmark, trial_calls, monkeypatch):
    options = {"cases": "first", "seeds": 1}
    with monkeypatch.context() as patch:
        patch.setattr(ZooHyperModel, "train_trial", lambda *_, **__: 1 / 0)
        (record,) = create_benchmark(**options).run(isolate=False, progress=False)
    assert "ZeroDivisionError" in record.error
    assert record.search is None
    (record,) = create_benchmark(**options).run(isolate=False, progress=False)
    assert record.search.failed == 0


def test_entry_reads_a_settings_file(create_benchmark, tmp_path):
    path = tmp_path / "best.json"
    path.write_text(json.dumps({"model": "cnn", "method": "dann", "settings": {"adversary": 3}}))
    entries = [Entry(settings=path), Entry(build_linear_backbone, settings=str(path))]
    jobs = create_benchmark(entries=entries, trials=None).jobs[:2]
    assert [job.config.model_name for job in jobs] == ["cnn", "build_linear_backbone"]
    assert [job.config.method_settings["adversary"] for job in jobs] == [3, 3]
    (section,) = build_sections([job.record for job in jobs])
    assert sum("best.json" in caveat for caveat in section.list_caveats()) == 2
    with raises_user_error("entry_without_model"):
        Entry(settings={"epochs": 1})


def test_command_refuses_a_budget_of_zero(cli, tmp_path):
    result = cli("benchmark", "unseen-manysig", "--trials", 0, "--out", tmp_path)
    assert (result.error.code, result.error.values["name"]) == (
        "search_argument_too_small",
        "trials",
    )
