"""A model's searched settings, and their conversion to and from keras-tuner's hyperparameters."""

from collections.abc import Callable, Mapping
from typing import Any

import keras_tuner
import numpy as np
from keras_tuner import HyperParameters

from rfzoo.errors import UserError
from rfzoo.experiments.search.ranges import Ranges, get_standard_range, select_ranges
from rfzoo.experiments.search.store import Values
from rfzoo.methods.ranges import Range
from rfzoo.training.config import DEFAULT_MODEL, MethodLike, ModelLike, RunConfig, configure

OBJECTIVE = keras_tuner.Objective("val_accuracy", "max")
Build = Callable[[HyperParameters], Mapping[str, Any]]


class Space:
    """The searched and the fixed settings. It needs no data, so it is validated before any loads.

    Args:
        model, method: as for `rfzoo.fit`.
        ranges: a `Range` by setting, or names from `RANGES`. The default is the learning rate,
            the augmentation, the method's weights and any leapfrog step.
        settings: fixed for every trial. A fixed setting is not searched.
        build: a function from keras-tuner's `hp` to settings, which replaces the default ranges.
        base_settings: overrides of the model's defaults that may still be searched.

    Attributes:
        defaults: the default value of each searched setting.
        custom_hyperparameters: those that `build` declares, by name.
    """

    def __init__(
        self,
        model: ModelLike = DEFAULT_MODEL,
        method: MethodLike = None,
        ranges: Ranges = None,
        settings: Mapping[str, Any] | None = None,
        build: Build | None = None,
        base_settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.model = model
        self.method = method
        self.fixed_settings = dict(settings or {})
        self.base_settings = dict(base_settings or {})
        self.build = build
        self.config = self.create_config({})
        if not ranges:
            ranges = () if build else None
        self.ranges = select_ranges(self.config, ranges, self.fixed_settings)
        for name, value_range in self.ranges.items():
            self._check_range(name, value_range)

        self.defaults: Values = {}
        hp = HyperParameters()
        searched_values = self.read_values(hp)
        if not searched_values:
            raise UserError(
                "empty_search_space",
                "Every setting to be searched is also fixed. Give another {option.ranges}.",
            )
        self.create_config(searched_values)
        self.defaults = {name: self.config.settings[name] for name in searched_values}
        self.custom_hyperparameters = {
            parameter.name: parameter
            for parameter in hp.space
            if parameter.name not in self.ranges and parameter.name not in self.fixed_settings
        }

    def create_config(self, values: Mapping[str, Any]) -> RunConfig:
        """Create the configuration of a trial with `values`."""
        settings = {**self.base_settings, **self.fixed_settings, **values}
        return configure(self.model, self.method, settings)

    def fix_settings(self, settings: Mapping[str, Any]) -> "Space":
        """Return a copy with further fixed `settings`, none of which may be searched."""
        for name in settings:
            if name in self.defaults:
                raise UserError(
                    "setting_fixed_and_searched",
                    "{name} is searched, so `tuner.search` cannot also set it.",
                    name=name,
                )
        fixed_settings = {**self.fixed_settings, **settings}
        return Space(
            self.model, self.method, self.ranges, fixed_settings, self.build, self.base_settings
        )

    def read_values(self, hp: HyperParameters) -> Values:
        """Declare the searched settings in `hp` if it lacks them, and return their values."""
        values: Values = {}
        for name, value_range in self.ranges.items():
            default = self.config.settings[name]
            default_position = value_range.encode_value(default)
            bounds = value_range.min_position, value_range.high
            position = hp.Float(name, *bounds, sampling="log", default=default_position)
            if position == default_position:
                values[name] = default
            else:
                values[name] = self._cast_value(name, value_range.decode_position(position))
        if self.build is None:
            return values

        # keras-tuner keeps the first declaration of a name, so these override those of `build`.
        for name, value in self.fixed_settings.items():
            if isinstance(value, int | float | str):
                hp.Fixed(name, value)
        custom_values = {
            name: value for name, value in self.build(hp).items() if name not in self.fixed_settings
        }
        return self.defaults | custom_values | values

    def encode_values(self, values: Values) -> Values:
        """Replace each of `values` that has a `Range` by its position on that range's scale."""
        positions = {
            name: value_range.encode_value(float(values[name]))
            for name, value_range in self.ranges.items()
        }
        return values | positions

    def get_plottable_ranges(self) -> dict[str, Range]:
        """Return the ranges that fit a log scale, including those that `build` declares."""
        custom_ranges = {}
        for name, parameter in self.custom_hyperparameters.items():
            is_positive = getattr(parameter, "min_value", 0) > 0
            if name in self.defaults and is_positive and parameter.min_value < parameter.max_value:
                custom_ranges[name] = Range(parameter.min_value, parameter.max_value)
        return custom_ranges | self.ranges

    def list_sweep_values(self) -> list[Values]:
        """List the trials of a sweep, each of which differs from the defaults in one setting."""
        sweep: list[Values] = []
        for name, value_range in self.get_plottable_ranges().items():
            # A range from `build` has no zero or sweep values, so it takes the standard range's.
            standard = get_standard_range(self.config, name)
            is_custom = name in self.custom_hyperparameters
            if is_custom and standard and Range(standard.low, standard.high) == value_range:
                value_range = standard
            for value in value_range.sweep_values():
                values = {**self.defaults, name: self._cast_value(name, value)}
                if values != self.defaults and values not in sweep:
                    sweep.append(values)
        return sweep

    def draw_trial_values(self, count: int, seed: int) -> list[Values]:
        """Draw a Latin hypercube: each setting has one value in each of `count` parts of its range.

        A setting's values depend on its name and range, and not on the other settings of the space.
        """
        trials: list[Values] = [{} for _ in range(count)]
        for name, value_range in self.ranges.items():
            rng = np.random.default_rng([seed, *name.encode()])
            quantiles = (rng.permutation(count) + rng.random(count)) / count
            low = value_range.min_position
            positions = low * (value_range.high / low) ** quantiles
            for values, position in zip(trials, positions, strict=True):
                values[name] = self._cast_value(name, value_range.decode_position(position))
        return trials

    def describe_space(self) -> dict[str, Any]:
        """Return the fields that a search's store and report hold about the space."""
        ranges = self.get_plottable_ranges()
        description: dict[str, Any] = {
            "model": self.config.model_name,
            "method": self.config.method_name,
            "ranges": {name: str(value_range) for name, value_range in ranges.items()},
        }
        if self.custom_hyperparameters:
            description["hyperparameters"] = {
                name: repr(parameter) for name, parameter in self.custom_hyperparameters.items()
            }
        return description | {"settings": self.config.stored_settings}

    def _check_range(self, name: str, value_range: Range) -> None:
        """Raise `UserError` unless `name` is a numeric setting that accepts the whole range."""
        if name not in self.config.settings:
            # This raises the error that suggests a similar name.
            self.create_config({name: value_range.low})
        if type(self.config.settings[name]) not in (int, float):
            raise UserError(
                "range_on_non_numeric_setting",
                "{name} is not a number, so it has no range. Fix it with {option.settings}.",
                name=name,
            )
        for value in (value_range.low, value_range.high, *value_range.sweep_values()):
            self.create_config({name: self._cast_value(name, value)})

    def _cast_value(self, name: str, value: float) -> float:
        """Round `value` if the setting is an integer. A method's weights may be fractional."""
        is_integer = isinstance(self.config.settings[name], int)
        if is_integer and name not in self.config.method_settings:
            return round(value)
        return float(value)
