"""A whole search: the trials, the confirmation, and then one model scored on the test split."""

import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from contextlib import closing
from pathlib import Path
from typing import Any

from rfzoo import training
from rfzoo.data import Snapshots, input_files, load
from rfzoo.data.labels import NameSelection, parse_names
from rfzoo.diagnostics import Diagnostic
from rfzoo.errors import UserError
from rfzoo.experiments.run_callbacks import copy_callbacks
from rfzoo.experiments.runner import Runner
from rfzoo.experiments.schema import match_name
from rfzoo.experiments.search import outputs, strategies
from rfzoo.experiments.search.confirmation import MIN_SEED_COUNT
from rfzoo.experiments.search.hypermodel import ZooHyperModel
from rfzoo.experiments.search.ranges import Ranges
from rfzoo.experiments.search.rows import search_rows
from rfzoo.experiments.search.selection import confirm_stored_search
from rfzoo.experiments.search.session import Search, SearchOptions, check_minimum
from rfzoo.experiments.search.space import Build, Space
from rfzoo.experiments.search.store import STORE_FILE, TrialStore, Values
from rfzoo.experiments.search.trials import TrialExecutor
from rfzoo.methods.ranges import Range
from rfzoo.migrations import get_former_defaults
from rfzoo.training.config import DEFAULT_MODEL, MethodLike, ModelLike
from rfzoo.training.record import CHECKPOINT_FILE, MODEL_FILE, RECORD_FILE
from rfzoo.utils.filesystem import PathLike, lock_directory, read_json
from rfzoo.utils.logging import log_message
from rfzoo.utils.names import canonicalize_name

# The number of trials on an executor at a time, as for a benchmark's runs.
_DEFAULT_EXECUTOR_PARALLELISM = 8


def tune(
    data: Snapshots | PathLike | Callable[[], Snapshots],
    model: ModelLike = DEFAULT_MODEL,
    method: MethodLike = None,
    *,
    out: PathLike,
    ranges: Ranges = None,
    settings: Mapping[str, Any] | None = None,
    strategy: str | None = None,
    trials: int | None = None,
    confirmation_seeds: int = 5,
    test_receivers: NameSelection = None,
    test_days: NameSelection = None,
    validation_receivers: NameSelection = None,
    validation_days: NameSelection = None,
    seed: int = 0,
    progress: bool = True,
    isolate: bool = True,
    executor: Executor | None = None,
    parallel: int | None = None,
    allow_code_change: bool = False,
    hypermodel: type[ZooHyperModel] = ZooHyperModel,
    build: Build | None = None,
    run_tuner: Callable[[Search], None] | None = None,
) -> dict[str, Any]:
    """Search, confirm the best trial against the defaults, then train and test the choice.

    Called again with the same `out`, it resumes. See docs/tuning.md.

    Args:
        data: snapshots, a name or path for `rfzoo.data.load`, or a function that loads them.
        model, method: as for `rfzoo.fit`.
        ranges: a `Range` by setting, or names from `RANGES`. The default is the learning rate,
            the augmentation, the method's weights and any leapfrog step.
        settings: fixed for every trial. A fixed setting is not searched.
        strategy: "bayesian" (the default), "random", "hyperband", or "sweep": one at a time.
        trials: the maximum, including the defaults. None is 20, or a whole sweep or Hyperband.
        test_receivers, test_days, validation_receivers, validation_days: see `search_rows`.
        isolate: train in worker processes, which bounds the memory use but copies the data.
        executor: where to train the trials instead, such as a Dask client's executor.
        parallel: the number of trials that run at once. The default is one per core on a CPU
            (at most 2 for "bayesian"), 1 on a GPU, and 8 on `executor`.
        allow_code_change: reuse stored trials even if rfzoo's code or yours has changed since
            they ran, or cannot be verified. The report then has a note that says so.
        hypermodel: a subclass that overrides `score`.
        build: a function from keras-tuner's `hp` to settings, which replaces the default ranges.
        run_tuner: a function that runs a keras-tuner tuner of your own; see `Search`.

    Returns:
        The content of `report.json`.

    Example:
        >>> data = rfzoo.data.simulator.simulate(transmitters=2, receivers=1, days=1, per_cell=20)
        >>> quick = {"settings": {"epochs": 1}, "trials": 1, "isolate": False}
        >>> tune(data, "cnn", ranges=["learning_rate"], out="searches/cnn", **quick)["chosen"]
        {'learning_rate': 0.001}
    """
    strategy = strategy and match_name("strategy", strategy, strategies.STRATEGIES)
    check_minimum("trials", trials, 1)
    check_minimum("confirmation_seeds", confirmation_seeds, MIN_SEED_COUNT)
    check_minimum("seed", seed, 0)
    check_minimum("parallel", parallel, 1)
    if (parallel or 1) > 1 and not isolate and executor is None:
        raise UserError(
            "parallel_without_workers",
            "{option.parallel} needs worker processes, but {option.isolate} is off. "
            "Received: parallel={parallel}.",
            parallel=parallel,
        )
    strategies.check_no_chief()
    directory = Path(out)
    # A search that an earlier rfzoo began continues with the ranges and defaults of that release.
    migrated_store = _read_migrated_store(directory)
    stored_ranges = None
    former_defaults = {}
    if migrated_store and not ranges and not build:
        stored_ranges = _parse_stored_ranges(migrated_store)
    if migrated_store and isinstance(model, str):
        former_defaults = get_former_defaults(canonicalize_name(model))
    space = Space(model, method, stored_ranges or ranges, settings, build, former_defaults)
    outputs.check_output_directory(directory, [] if callable(data) else input_files(data))

    snapshots = data() if callable(data) else load(data)
    test_names: dict[str, Any] = {
        "test_receivers": parse_names(test_receivers),
        "test_days": parse_names(test_days),
    }
    rows = search_rows(
        snapshots,
        **test_names,
        validation_receivers=validation_receivers,
        validation_days=validation_days,
        across_receivers=space.config.method.needs_receivers,
    )
    for note in rows.notes:
        log_message(f"note: {note}", progress)
    sorted_test_names = {key: sorted(names) for key, names in test_names.items()}
    job_fields = {
        "data": snapshots.compute_digest(),
        "confirmation_seeds": confirmation_seeds,
        "rows": sorted_test_names | rows.describe_rows(),
    }
    scorer = hypermodel(rows, model, method, space, settings, seed, progress)

    with lock_directory(directory / STORE_FILE.parent):
        earlier_report = outputs.read_report(directory)
        options = SearchOptions(
            store_path=directory / STORE_FILE,
            job_fields=job_fields,
            strategy=strategy,
            trials=trials,
            parallel=parallel,
            allow_code_change=allow_code_change,
            is_finished=earlier_report is not None,
            uses_stored_space=stored_ranges is not None,
            keeps_models=run_tuner is not None,
        )
        runner = Runner(executor, parallel or _DEFAULT_EXECUTOR_PARALLELISM, isolate)
        # The trial store replaces keras-tuner's own files, so those are temporary.
        with closing(runner), tempfile.TemporaryDirectory(prefix="rfzoo-") as tuner_directory:
            search = Search(scorer, options, tuner_directory, runner)
            (run_tuner or Search.run_default_tuner)(search)
            trial_executor = search.get_executor()
            findings = confirm_stored_search(trial_executor, confirmation_seeds)

        if earlier_report and earlier_report.get("trials") == findings["trials"]:
            return earlier_report
        # The user may have edited a result while the trials ran.
        outputs.check_output_directory(directory)
        earlier_trial_count = len((earlier_report or findings)["trials"])
        outputs.archive_results(directory, earlier_trial_count, options.is_finished)
        fit_arguments = test_names | {"allow_code_change": allow_code_change}
        return _finish_search(trial_executor, findings, snapshots, fit_arguments)


def _read_migrated_store(directory: Path) -> TrialStore | None:
    """Read the store of a search that an earlier rfzoo began, if `directory` holds one."""
    path = directory / STORE_FILE
    if not path.exists():
        return None
    store = TrialStore.read(path)
    return store if store.migrated and store.has_results else None


def _parse_stored_ranges(store: TrialStore) -> dict[str, Range | None]:
    range_texts = store.job["ranges"]
    return {
        name: Range.parse(range_texts[name]) if name in range_texts else None
        for name in store.trials[0].values
    }


def _finish_search(
    executor: TrialExecutor,
    findings: dict[str, Any],
    data: Snapshots,
    fit_arguments: dict[str, Any],
) -> dict[str, Any]:
    """Write the findings, train and test the final model, and write the report last."""
    store = executor.store
    directory = store.directory
    scorer = executor.hypermodel
    report = {
        "format_version": outputs.REPORT_VERSION,
        **store.job,
        "data": {**data.get_metadata(), "digest": store.job["data"]},
        "origin": data.origin,
        **findings,
        "notes": [*scorer.rows.notes, *_build_code_change_notes(store)],
    }
    chosen = findings["chosen"]
    outputs.write_choice(directory, scorer.space, chosen, store.trials, data.origin)
    outputs.write_score_plot(directory, report)
    log_message(f"{findings['verdict']} Training the final model.", scorer.progress)
    record = _train_final_model(executor, chosen, data, fit_arguments)
    report |= {"test": record["test"], "times_tested": len(store.tested)}
    outputs.write_report(directory, report)
    return report


def _build_code_change_notes(store: TrialStore) -> list[str]:
    if not store.code_changed:
        return []
    note = Diagnostic(
        "resumed_after_code_change",
        "Resumed with {flag.allow_code_change}: the earlier trials were trained by code that has "
        "changed or cannot be verified.",
    )
    return [note]


def _train_final_model(
    executor: TrialExecutor,
    values: Values,
    data: Snapshots,
    fit_arguments: dict[str, Any],
) -> dict[str, Any]:
    """Return the record of the one run that sees the test split, which is never repeated."""
    store = executor.store
    directory = store.directory
    if store.tested[-1:] != [values]:
        # These belong to a shorter search that chose other values, and have been archived.
        for name in (RECORD_FILE, MODEL_FILE, CHECKPOINT_FILE):
            (directory / name).unlink(missing_ok=True)
        store.tested.append(values)
        store.save()
    if (directory / RECORD_FILE).exists():
        return read_json(directory / RECORD_FILE)
    # A model without its record is from a run that was killed while saving.
    (directory / MODEL_FILE).unlink(missing_ok=True)
    scorer = executor.hypermodel
    space = scorer.space
    run = training.fit(
        data,
        space.model,
        space.method,
        settings=space.fixed_settings | values,
        callbacks=copy_callbacks(executor.callbacks, f"{directory.name}_final"),
        seed=scorer.seed,
        out=directory,
        progress=scorer.progress,
        **fit_arguments,
    )
    return run.record
