"""Searches each entry's settings inside each case, on that case's training receivers and days."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rfzoo.data import Split
from rfzoo.data.splits import split_randomly
from rfzoo.errors import UserError
from rfzoo.experiments.case_splits import CaseSplit
from rfzoo.experiments.entries import Entry
from rfzoo.experiments.records import SEARCHES_DIRECTORY, Record, SearchSummary
from rfzoo.experiments.runner import Runner
from rfzoo.experiments.schema import compute_json_digest
from rfzoo.experiments.search import outputs
from rfzoo.experiments.search.hypermodel import ZooHyperModel
from rfzoo.experiments.search.ranges import select_ranges
from rfzoo.experiments.search.rows import (
    SearchRows,
    create_search_rows,
    select_validation_receivers,
)
from rfzoo.experiments.search.selection import check_search_trials, select_best_trial
from rfzoo.experiments.search.session import Search, SearchOptions
from rfzoo.experiments.search.space import Space
from rfzoo.experiments.search.store import STORE_FILE, TrialStore
from rfzoo.experiments.search.strategies import select_worker_count
from rfzoo.training import configure
from rfzoo.utils.logging import log_message

# The draws depend on neither the scores nor the number of workers, so they repeat on any machine.
_STRATEGY = "random"
# Some methods need two receivers to train on, and every entry must be scored on the same ones.
_MIN_RECEIVERS_FOR_HOLD_OUT = 3
_TRAIN_AND_VALIDATION_FRACTIONS = (0.85, 0.15)


@dataclass(frozen=True, eq=False)
class CaseSearch:
    """The search of one entry in one case.

    Attributes:
        case_split: the split whose training and validation snapshots it uses, and its seed.
        receivers, days: those of the training split that are held out to score the trials.
        key: a hash that is equal for searches with the same inputs.
    """

    space: Space
    callbacks: Sequence[Any]
    case_split: CaseSplit
    receivers: list[str]
    days: list[str]
    trial_count: int
    name_prefix: str
    key: str

    def find_directory(self, output_directory: Path) -> Path:
        """Return the directory that holds, or will hold, this search."""
        parent = output_directory / SEARCHES_DIRECTORY
        return min(parent.glob(f"*_{self.key}"), default=parent / f"{self.name_prefix}_{self.key}")

    def count_pending_trials(self, output_directory: Path) -> int:
        """Count the trials that have no result in `output_directory`."""
        path = self.find_directory(output_directory) / STORE_FILE
        trials = TrialStore.read(path).trials if path.exists() else []
        return self.trial_count - sum(trial.status != "pending" for trial in trials)

    def run_search(
        self, output_directory: Path, runner: Runner, worker_count: int, progress: bool
    ) -> SearchSummary:
        """Run or resume the trials, write `best.json` and `trials.csv`, and return the choice."""
        directory = self.find_directory(output_directory)
        setup = self.case_split.setup
        rows = self._create_rows()
        is_finished = (directory / outputs.BEST_FILE).exists()
        # Every entry tries the same learning rates and augmentations. The second list replaces
        # any draws that repeat after rounding.
        trial_values = self.space.draw_trial_values(self.trial_count - 1, setup.seed)
        trial_values += self.space.draw_trial_values(self.trial_count, setup.seed + 1)
        options = SearchOptions(
            store_path=directory / STORE_FILE,
            job_fields={"data": rows.data.compute_digest(), "rows": rows.describe_rows()},
            strategy=_STRATEGY,
            trials=self.trial_count,
            parallel=worker_count,
            is_finished=is_finished,
            trial_values=trial_values,
        )
        progress = progress and not is_finished
        log_message(f"Searching {self.name_prefix}.", progress)
        scorer = ZooHyperModel(rows, ranges=self.space, seed=setup.seed, progress=progress)
        with tempfile.TemporaryDirectory(prefix="rfzoo-") as tuner_directory:
            search = Search(scorer, options, tuner_directory, runner)
            search.run_default_tuner(self.callbacks)

        trials = search.get_executor().store.trials
        check_search_trials(trials)
        best = select_best_trial(trials)
        if not is_finished:
            outputs.check_output_directory(directory)
            outputs.write_choice(directory, self.space, best.values, trials, setup.data.origin)
        return SearchSummary(
            chosen=best.values,
            ranges={name: str(value_range) for name, value_range in self.space.ranges.items()},
            score=best.score,
            default_score=trials[0].score,
            failed=sum(trial.status == "failed" for trial in trials),
            seed=setup.seed,
            validation_receivers=self.receivers,
            validation_days=self.days,
            directory=f"{SEARCHES_DIRECTORY}/{directory.name}",
        )

    def _create_rows(self) -> SearchRows:
        """Copy the snapshots that the search may use. No test or target snapshot is among them."""
        data = self.case_split.data
        case_split = self.case_split.split
        trained_on = self.case_split.setup.trained_on
        is_allowed = data.get_selection_mask(
            receivers=trained_on["receiver"], days=trained_on["day"]
        )
        validation_indices = case_split.validation[is_allowed[case_split.validation]]
        data, split = Split(case_split.train, validation_indices).drop_test_part(data)
        if not len(validation_indices):
            strata = data.transmitter.codes
            split = Split(
                *split_randomly(data, split.train, _TRAIN_AND_VALIDATION_FRACTIONS, strata)
            )
        return create_search_rows(data, split, self.receivers, self.days)


def run_searches(
    searches: Mapping[str, CaseSearch], output_directory: Path, runner: Runner, progress: bool
) -> dict[str, SearchSummary | UserError]:
    """Run `searches` in turn, and return the summary or the error of each by its key."""
    # One count for all, so that they share the worker processes.
    worker_count = min(
        (
            select_worker_count(_STRATEGY, search.case_split.data, search.trial_count)
            for search in searches.values()
        ),
        default=1,
    )
    results: dict[str, SearchSummary | UserError] = {}
    for key, search in searches.items():
        try:
            results[key] = search.run_search(output_directory, runner, worker_count, progress)
        except UserError as error:
            # Trials of the failed search may still be running.
            runner.close()
            results[key] = error
    return results


def plan_search(
    entry: Entry, record: Record, case_split: CaseSplit, first_split: CaseSplit
) -> CaseSearch | None:
    """Plan the search for the run of `record`. Return None if there is nothing to search.

    Args:
        case_split: the split of that run.
        first_split: the split of the same case's first seed, whose search the run shares if that
            cannot have seen the run's test snapshots.
    """
    summary = record.entry
    if not summary.trials:
        return None
    case_settings = record.setup.protocol.case(record.setup.case).settings
    fixed_settings = {name: entry.settings[name] for name in summary.fixed} | case_settings
    config = configure(entry.model, entry.method, {**entry.settings, **case_settings})
    ranges = select_ranges(config, None, fixed_settings)
    if not ranges:
        return None

    search_split = first_split if _can_share_search(first_split, case_split) else case_split
    setup = search_split.setup
    receivers, days = _select_validation_domains(search_split)
    key_fields = [summary.unadapted, case_settings, setup.seed, receivers, days]
    key_fields += [setup.data.digest, search_split.training_digest]
    return CaseSearch(
        space=Space(
            entry.model, entry.method, ranges, fixed_settings, base_settings=entry.settings
        ),
        callbacks=entry.callbacks,
        case_split=search_split,
        receivers=receivers,
        days=days,
        trial_count=summary.trials,
        name_prefix=record.model_copy(update={"setup": setup}).name_prefix,
        key=compute_json_digest(key_fields),
    )


def _can_share_search(search_split: CaseSplit, run_split: CaseSplit) -> bool:
    """Return whether a search on `search_split` uses only what `run_split` may train on."""
    search_setup = search_split.setup
    run_setup = run_split.setup
    if search_setup.trained_on != run_setup.trained_on or search_setup.unknown != run_setup.unknown:
        return False
    searched_indices = np.r_[search_split.split.train, search_split.split.validation]
    held_out_indices = np.r_[run_split.split.test, run_split.target_indices]
    return not np.isin(held_out_indices, searched_indices).any()


def _select_validation_domains(case_split: CaseSplit) -> tuple[list[str], list[str]]:
    """Select training receivers and days to hold out, if the case tests on unseen ones."""
    data = case_split.data
    test_indices = case_split.split.test
    training_receivers = case_split.setup.trained_on["receiver"]
    training_days = case_split.setup.trained_on["day"]

    receivers = []
    has_unseen_receivers = set(data.receiver.take(test_indices).names) - set(training_receivers)
    if has_unseen_receivers and len(training_receivers) >= _MIN_RECEIVERS_FOR_HOLD_OUT:
        receivers = select_validation_receivers(training_receivers)
    days = []
    has_unseen_days = set(data.day.take(test_indices).names) - set(training_days)
    if has_unseen_days and len(training_days) > 1:
        days = training_days[-1:]
    return receivers, days
