"""Connects a stock tuner to a search's store and runner."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import keras_tuner
from keras.callbacks import Callback

from rfzoo.errors import UserError, create_unknown_name_error
from rfzoo.experiments.runner import Runner
from rfzoo.experiments.search import strategies
from rfzoo.experiments.search.driver import SearchDriver
from rfzoo.experiments.search.hypermodel import ZooHyperModel
from rfzoo.experiments.search.space import OBJECTIVE
from rfzoo.experiments.search.store import TrialStore, Values, open_store
from rfzoo.experiments.search.trials import TrialExecutor
from rfzoo.training.fitting import merge_settings
from rfzoo.training.run_hash import hash_code
from rfzoo.utils.logging import log_message

# The arguments of Keras's `fit` that `tuner.search` accepts as fixed settings.
_SETTING_ARGUMENTS = ("epochs", "batch_size", "class_weight")
# The arguments of a tuner that apply only to a model that the tuner itself compiles and fits.
_UNSUPPORTED_TUNER_DEFAULTS = {
    "optimizer": None,
    "loss": None,
    "metrics": None,
    "distribution_strategy": None,
    "max_model_size": None,
    "executions_per_trial": 1,
}


@dataclass(frozen=True)
class SearchOptions:
    """How a search runs. The fields that `tune` also has are documented there.

    Attributes:
        job_fields: what the store records besides the space, the code, the seed and the strategy.
        is_finished: whether a report rests on the stored trials, so that none may be retried.
        uses_stored_space: whether the ranges were taken from the store.
        keeps_models: whether to keep each trial's weights, for `tuner.get_best_models`.
        trial_values: the values to try after the defaults, instead of the strategy's own.
    """

    store_path: Path
    job_fields: dict[str, Any]
    strategy: str | None = None
    trials: int | None = None
    parallel: int | None = None
    allow_code_change: bool = False
    is_finished: bool = False
    uses_stored_space: bool = False
    keeps_models: bool = False
    trial_values: list[Values] | None = None


class Search:
    """What a tuner needs from `tune`, which passes one to its `run_tuner`.

    Attributes:
        hypermodel, objective, seed, directory: arguments for the tuner.
        epochs: the length of a full trial.
    """

    objective = OBJECTIVE

    def __init__(
        self, scorer: ZooHyperModel, options: SearchOptions, directory: str, runner: Runner
    ) -> None:
        self.hypermodel = strategies.SpaceHyperModel(scorer.space)
        self.seed = strategies.derive_oracle_seed(scorer.seed)
        self.directory = directory
        self.epochs = scorer.space.config.recipe.epochs
        self._scorer = scorer
        self._options = options
        self._runner = runner
        self._executor: TrialExecutor | None = None

    def follow(self, tuner: keras_tuner.Tuner) -> None:
        """Make `tuner.search` try the defaults first, skip stored trials and use the runner."""
        for name, default in _UNSUPPORTED_TUNER_DEFAULTS.items():
            if getattr(tuner, name, default) != default:
                raise UserError(
                    "unsupported_tuner_argument",
                    "A tuner under `tune` cannot have `{name}`, because `rfzoo.fit` trains its "
                    "trials. Use `settings`, or a plain tuner as in the scripts of tuning/.",
                    name=name,
                )
        tuner_strategy = strategies.get_strategy_name(tuner)
        strategy = self._options.strategy or tuner_strategy
        if strategy != tuner_strategy:
            tuner.oracle = self._create_tuner(strategy).oracle
        tuner.search = partial(self._run_search, tuner, strategy)

    def run_default_tuner(self, callbacks: Sequence[Callback] = ()) -> None:
        """Search with the stock tuner of the requested strategy."""
        strategy = self._options.strategy or strategies.DEFAULT_STRATEGY
        self._run_search(self._create_tuner(strategy), strategy, callbacks=callbacks)

    def get_executor(self) -> TrialExecutor:
        """Return the executor of the search that ran, with its store and its hypermodel."""
        if self._executor is None:
            raise UserError(
                "search_not_run",
                "`run_tuner` did not search. Call `search.follow(tuner)`, then `tuner.search()`.",
            )
        return self._executor

    def _create_tuner(self, strategy: str) -> keras_tuner.Tuner:
        scorer = self._scorer
        return strategies.create_tuner(
            strategy, scorer.space, scorer.seed, self._options.trials, self.directory
        )

    def _run_search(
        self,
        tuner: keras_tuner.Tuner,
        strategy: str,
        *data: Any,
        callbacks: Sequence[Callback] | None = None,
        verbose: int | str = "auto",
        **settings: Any,
    ) -> None:
        """Implement `tuner.search`, whose arguments are those of Keras's `fit`."""
        callbacks = list(callbacks or ())
        scorer = self._apply_search_arguments(data, callbacks, settings)
        scorer.progress = scorer.progress and verbose != 0
        space = scorer.space
        is_hyperband = isinstance(tuner.oracle, keras_tuner.oracles.HyperbandOracle)
        if is_hyperband and "epochs" in space.defaults:
            raise UserError(
                "epochs_searched_by_hyperband",
                "Hyperband sets the epochs of each trial. Remove the range of `epochs`, or "
                "choose another {option.strategy}.",
            )

        options = self._options
        if self._runner.executor is None and not callbacks:
            self._runner.worker_count = options.parallel or strategies.select_worker_count(
                strategy, scorer.rows.data, options.trials
            )
        store = self._open_store(scorer, strategy, callbacks)
        weights_directory = Path(self.directory) if options.keeps_models else None
        executor = TrialExecutor(scorer, store, self._runner, callbacks, weights_directory)
        sweep = space.list_sweep_values() if strategy == "sweep" else options.trial_values
        driver = SearchDriver(tuner, executor, options.trials, sweep)
        tuner.load_model = driver.load_model
        driver.run_search()
        self._executor = executor

    def _apply_search_arguments(
        self, data: Sequence[Any], callbacks: Sequence[Callback], settings: dict[str, Any]
    ) -> ZooHyperModel:
        """Return a copy of the hypermodel with the settings that `tuner.search` received."""
        if data:
            raise UserError(
                "data_given_to_tuner", "`tuner.search` takes no data under `tune`, which splits it."
            )
        for name in settings:
            if name not in _SETTING_ARGUMENTS:
                choices = [*_SETTING_ARGUMENTS, "callbacks", "verbose"]
                raise create_unknown_name_error("argument of tuner.search", name, choices)
        if callbacks and self._scorer.has_custom_score:
            raise UserError(
                "callbacks_with_custom_score",
                "`callbacks` cannot reach a hypermodel that overrides `score`. Create them there.",
            )
        scorer = copy.copy(self._scorer)
        settings = merge_settings({}, callbacks, **settings)
        if settings:
            scorer.space = scorer.space.fix_settings(settings)
        return scorer

    def _open_store(
        self, scorer: ZooHyperModel, strategy: str, callbacks: Sequence[Callback]
    ) -> TrialStore:
        options = self._options
        space = scorer.space
        data = scorer.rows.data
        run_hash = space.config.hash_code(data.length, data.sample_rate)
        job = {
            **space.describe_space(),
            "code": hash_code([run_hash, space.build, type(scorer), callbacks]),
            "seed": int(scorer.seed),
            **options.job_fields,
            "strategy": strategy,
        }
        store = open_store(
            options.store_path,
            job,
            allow_code_change=options.allow_code_change,
            fixed_names=space.fixed_settings,
            uses_stored_space=options.uses_stored_space,
        )
        ended_count = sum(trial.status != "pending" for trial in store.trials)
        if ended_count:
            log_message(f"{ended_count} trials are done already.", scorer.progress)
        # Unlike divergence, a failure may be due to the machine, so it is retried.
        retried_trials = store.get_trials("confirmation") if options.is_finished else store.trials
        for trial in retried_trials:
            if trial.status == "failed":
                store.update_trial(trial.number, status="pending")
        return store


def check_minimum(name: str, value: int | None, minimum: int) -> None:
    """Raise `UserError` if the argument `name` has a `value` below `minimum`."""
    if value is not None and value < minimum:
        raise UserError(
            "search_argument_too_small",
            "{option." + name + "} must be at least {minimum}. Received: {name}={value}.",
            name=name,
            value=value,
            minimum=minimum,
        )
