"""Searches that are killed, or that run in worker processes or on an executor."""

import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import Executor, Future
from contextlib import closing

import pytest

from rfzoo.data import save_npz
from rfzoo.experiments import runner as runner_module
from rfzoo.experiments import search
from rfzoo.experiments.runner import Runner, RunnerTask
from rfzoo.experiments.search import strategies
from tests.assertions import raises_user_error
from tests.search.helpers import compute_peaked_score, list_trial_results

KILLED_SEARCH = """
import json, os, signal
from rfzoo.experiments.search import ZooHyperModel, tune

class KilledInFifthTrial(ZooHyperModel):
    def score(self, values, seed, epochs):
        with open("log", "a+") as file:
            print(json.dumps([values, seed, epochs]), file=file, flush=True)
            file.seek(0)
            if len(file.readlines()) == 5:
                os.kill(os.getpid(), signal.SIGKILL)
        return values["center"]

tune("tones.npz", "drift", out="out", ranges=["adversary", "center", "separation"],
     strategy="random", confirmation_seeds=3, hypermodel=KilledInFifthTrial, isolate=False)
"""


class PeakedHyperModel(search.ZooHyperModel):
    def score(self, values, seed, epochs):
        return compute_peaked_score(values, seed, epochs)


class ReorderingExecutor(Executor):
    """Runs a task only when the runner waits: the pending one at `index`, in submission order."""

    def __init__(self, index):
        self.index = index
        self.pending_calls = []
        self.max_pending_count = 0

    def submit(self, function, *arguments):
        future = Future()
        self.pending_calls.append((future, function, arguments))
        self.max_pending_count = max(self.max_pending_count, len(self.pending_calls))
        return future

    def run_pending_call(self):
        future, function, arguments = self.pending_calls.pop(self.index)
        future.set_result(function(*arguments))


def tune_on_executor(fake_search, monkeypatch, index, **options):
    executor = ReorderingExecutor(index)
    wait = runner_module.wait

    def run_and_wait(futures, return_when):
        executor.run_pending_call()
        return wait(futures, return_when=return_when)

    with monkeypatch.context() as patch:
        patch.setattr(runner_module, "wait", run_and_wait)
        report = fake_search.tune(
            hypermodel=PeakedHyperModel, executor=executor, parallel=3, **options
        )
    assert executor.max_pending_count == 3
    return report


def test_killed_search_resumes_without_repeating_a_trial(fake_search, tmp_path):
    save_npz(fake_search.data, tmp_path / "tones.npz")
    assert subprocess.run([sys.executable, "-c", KILLED_SEARCH], cwd=tmp_path).returncode == -9
    earlier_calls = [
        tuple(json.loads(line)) for line in (tmp_path / "log").read_text().splitlines()
    ]
    report = fake_search.tune(
        lambda values, *_: values["center"], data=tmp_path / "tones.npz", allow_code_change=True
    )
    assert not any(call in fake_search.calls for call in earlier_calls[:4])
    assert fake_search.calls[0] == earlier_calls[4]
    stored_values = [trial["values"] for trial in report["trials"][:5]]
    assert stored_values == [values for values, _, _ in earlier_calls]


@pytest.mark.parametrize(
    "options",
    [
        {"strategy": "random"},
        {"strategy": "bayesian", "ranges": ["center"], "trials": 7},
        {"strategy": "hyperband", "settings": {"epochs": 9}, "trials": None},
    ],
    ids=lambda options: options["strategy"],
)
def test_trials_do_not_depend_on_the_order_of_completion(fake_search, monkeypatch, options):
    results = []
    for index in (0, -1):
        directory = fake_search.directory / str(index)
        report = tune_on_executor(fake_search, monkeypatch, index, out=directory, **options)
        results.append(sorted(map(str, list_trial_results(report))))
        assert report["confirmation"]["exceeds_noise"]
    assert results[0] == results[1]
    # One process replays those trials, and adds none.
    assert fake_search.tune(hypermodel=PeakedHyperModel, out=directory, **options) == report


@pytest.mark.parametrize("variable", ["KERASTUNER_TUNER_ID", "KERASTUNER_ORACLE_IP"])
def test_chief_variables_are_refused(fake_search, monkeypatch, variable):
    monkeypatch.setenv(variable, "chief")
    with raises_user_error("tuner_chief_unsupported", variable=variable):
        fake_search.tune()


@pytest.mark.parametrize(
    ("strategy", "gib", "accelerators", "expected_count"),
    [("random", 64, [], 4), ("bayesian", 64, [], 2), ("random", 8, [], 1), ("random", 64, [0], 1)],
)
def test_worker_count_follows_the_cores_and_the_memory(
    tone_snapshots, monkeypatch, strategy, gib, accelerators, expected_count
):
    memory = strategies.psutil.virtual_memory()._replace(total=gib * 2**30)
    monkeypatch.setattr(strategies.psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(strategies.loky, "cpu_count", lambda: 4)
    monkeypatch.setattr(strategies.devices, "list_accelerators", lambda: accelerators)
    assert strategies.select_worker_count(strategy, tone_snapshots, None) == expected_count


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs CPU affinity")
def test_workers_run_concurrently_on_separate_cores(tmp_path):
    def wait_for_other_worker():
        (tmp_path / str(os.getpid())).touch()
        while len(list(tmp_path.iterdir())) < 2:
            time.sleep(0.05)
        return os.sched_getaffinity(0)

    with closing(Runner(worker_count=2)) as runner:
        results = dict(runner.run_tasks([RunnerTask(wait_for_other_worker)] * 2))
    cores = os.sched_getaffinity(0)
    assert results[0] | results[1] == cores
    assert results[0].isdisjoint(results[1]) or len(cores) == 1


def test_worker_is_replaced_when_it_grows_or_dies_and_unportable_code_runs_locally(
    tmp_path, monkeypatch
):
    def leak_memory():
        sys.__dict__.setdefault("leaked", []).append(b"x" * 600 * 2**20)
        # loky checks the memory at most once a second.
        time.sleep(1.1)
        return os.getpid()

    (tmp_path / "edited.py").write_text("def f():\n    return 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    edited_function = __import__("edited").f
    (tmp_path / "edited.py").write_text("def f():\n    return 200\n")
    lock = threading.Lock()
    with closing(Runner()) as runner:
        pids = [runner.run_task(RunnerTask(leak_memory)) for _ in range(4)]
        assert os.getpid() != pids[0] == pids[2] != pids[3]
        assert runner.run_task(RunnerTask(edited_function, edited_function)) == 1
        assert runner.run_task(RunnerTask(lambda: lock and os.getpid())) == os.getpid()
        error = runner.run_task(RunnerTask(lambda: os.kill(os.getpid(), 9)))
        assert error.code == "worker_process_died"
        assert runner.run_task(RunnerTask(lambda: "recovered")) == "recovered"


def test_worker_exits_without_its_parent():
    script = (
        "import time; from rfzoo.experiments import worker; "
        "worker.initialize_worker(-1); time.sleep(600)"
    )
    assert subprocess.run([sys.executable, "-c", script], timeout=300).returncode == 0
