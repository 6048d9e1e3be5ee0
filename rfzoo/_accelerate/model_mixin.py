"""The mixin that gives a model's plain `fit`, `evaluate` and `predict` the optimisations.

Importing Keras imports this module, so it imports `plan` and `workload` only when it needs them.
"""

import contextlib
import inspect
import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from keras import Model as _Model

    from rfzoo._accelerate.plan import AcceleratedModel
else:
    _Model = object

_AUTOMATIC_OPTIONS = ("jit_compile", "steps_per_execution")


@dataclass
class _State:
    """What the mixin knows about one model. Keras neither tracks nor saves a plain object.

    Attributes:
        plan_key: the properties of the model for which `accelerated` was selected.
        explicit_options: the members of `_AUTOMATIC_OPTIONS` that the user has set.
        selected_jit_compile: the model's `jit_compile` when the mixin last saw it.
        snapshot_count: the snapshots requested so far, which decides whether XLA is worthwhile.
        function_keys: the options with which each of Keras's step functions was created.
        thread: has the attribute `accelerated` while this thread traces or runs a step.
    """

    backbone: Any
    precision: str = "auto"
    accelerated: Any = None
    plan_key: tuple = ()
    explicit_options: set[str] = field(default_factory=set)
    selected_jit_compile: bool | None = None
    snapshot_count: float = 0
    function_keys: dict[str, tuple] = field(default_factory=dict)
    thread: threading.local = field(default_factory=threading.local)

    def run_backbone(self, iq: Any, training: bool | None = None) -> Any:
        """Use the optimisations only in Keras's steps: they cannot all be exported."""
        return (getattr(self.thread, "accelerated", None) or self.backbone)(iq, training=training)


class AccelerationMixin(_Model):
    """Selects the forward pass, XLA, the steps per call and the prediction batch size.

    An option that the user passes to `compile` or `predict` is kept. The model must have the
    attributes `step_backbone`, `forward_pass`, `method` and `replica_count`.
    """

    forward_pass: Any
    jit_compile: Any
    steps_per_execution: int

    @property
    def distribute_strategy(self) -> Any:
        from rfzoo._accelerate.input_pipeline import wrap_strategy

        return wrap_strategy(super().distribute_strategy)

    def _get_state(self) -> _State:
        if "_acceleration" not in self.__dict__:
            self.__dict__["_acceleration"] = _State(self.step_backbone)
        return self.__dict__["_acceleration"]

    def set_precision(self, precision: str) -> None:
        """Set the dtype in which `fit`, `evaluate` and `predict` run the backbone.

        Args:
            precision: "float32", "bfloat16", or "auto" for bfloat16 where it is faster. The
                weights stay in float32, and the setting is not saved.
        """
        from rfzoo._accelerate.plan import check_precision

        check_precision(precision)
        self._get_state().precision = precision

    def get_execution_plan(self) -> "AcceleratedModel":
        """Return the optimised backbone, selecting it again if the model has changed."""
        from rfzoo._accelerate.plan import accelerate_model

        state = self._get_state()
        if state.selected_jit_compile not in (None, self.jit_compile):
            state.explicit_options.add("jit_compile")
        # The paths without XLA return only the pooled features.
        needs_tokens = self.method.needs_tokens
        force_xla = needs_tokens or ("jit_compile" in state.explicit_options and self.jit_compile)
        precision = "float32" if needs_tokens and state.precision == "auto" else state.precision
        weights = [(id(weight), weight.trainable) for weight in state.backbone.weights]
        plan_key = (precision, self.replica_count, weights)
        is_current = plan_key == state.plan_key and (
            state.accelerated.force_xla == force_xla
            or (force_xla and state.accelerated.jit_compile)
        )
        if not is_current:
            state.accelerated = accelerate_model(
                state.backbone, precision, self.replica_count, force_xla
            )
            state.plan_key = plan_key
        if self.forward_pass is None:
            self.forward_pass = state.run_backbone
        return state.accelerated

    def compile(self, *args: Any, **kwargs: Any) -> None:
        arguments = inspect.signature(super().compile).bind(*args, **kwargs).arguments
        super().compile(*args, **kwargs)
        state = self._get_state()
        state.explicit_options = {
            name for name in _AUTOMATIC_OPTIONS if arguments.get(name, "auto") != "auto"
        }
        state.selected_jit_compile = self.jit_compile

    def get_compile_config(self) -> dict[str, Any]:
        # The machine that loads the model selects the automatic options again.
        automatic_options = set(_AUTOMATIC_OPTIONS) - self._get_state().explicit_options
        config = super().get_compile_config()
        return {name: value for name, value in config.items() if name not in automatic_options}

    def _is_function_stale(self, name: str) -> bool:
        """Select the options for a step function, and return whether they have changed."""
        accelerated = self.get_execution_plan()
        state = self._get_state()
        if "jit_compile" not in state.explicit_options and not self.run_eagerly:
            # The count is zero in a loop over `train_on_batch`, whose length is unknown.
            jit_compile = accelerated.select_jit_compile(state.snapshot_count or math.inf)
            if jit_compile != "auto" and jit_compile != self.jit_compile:
                self.jit_compile = jit_compile
        state.selected_jit_compile = self.jit_compile
        key = (accelerated, self.jit_compile, self.steps_per_execution)
        is_stale = state.function_keys.get(name) != key
        state.function_keys[name] = key
        return is_stale

    def make_train_function(self, force: bool = False) -> Any:
        return super().make_train_function(self._is_function_stale("train") or force)

    def make_test_function(self, force: bool = False) -> Any:
        return super().make_test_function(self._is_function_stale("test") or force)

    def make_predict_function(self, force: bool = False) -> Any:
        return super().make_predict_function(self._is_function_stale("predict") or force)

    @contextlib.contextmanager
    def _use_optimizations(self) -> Iterator[None]:
        state = self._get_state()
        state.thread.accelerated = state.accelerated
        try:
            yield
        finally:
            state.thread.accelerated = None

    def train_step(self, *args: Any, **kwargs: Any) -> Any:
        with self._use_optimizations():
            return super().train_step(*args, **kwargs)

    def test_step(self, *args: Any, **kwargs: Any) -> Any:
        with self._use_optimizations():
            return super().test_step(*args, **kwargs)

    def predict_step(self, *args: Any, **kwargs: Any) -> Any:
        with self._use_optimizations():
            return super().predict_step(*args, **kwargs)

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        from rfzoo._accelerate import workload

        arguments = inspect.signature(super().fit).bind(*args, **kwargs).arguments
        state = self._get_state()
        state.snapshot_count += workload.count_training_snapshots(arguments)
        steps_per_execution = self.steps_per_execution
        if steps_per_execution == 1 and "steps_per_execution" not in state.explicit_options:
            max_step_count = self.get_execution_plan().max_steps_per_execution
            self.steps_per_execution = workload.select_steps_per_execution(
                arguments, max_step_count
            )
        try:
            return super().fit(*args, **kwargs)
        finally:
            self.steps_per_execution = steps_per_execution

    def evaluate(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        from rfzoo._accelerate import workload

        state = self._get_state()
        # Later calls add nothing, so that validation does not recompile a running fit's steps.
        state.snapshot_count = state.snapshot_count or workload.count_snapshots(x)
        return super().evaluate(x, *args, **kwargs)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        from rfzoo._accelerate import workload

        arguments = inspect.signature(super().predict).bind(x, *args, **kwargs).arguments
        is_batch_size_free = arguments.get("batch_size") is None and arguments.get("steps") is None
        if is_batch_size_free and workload.count_array_rows(x):
            arguments["batch_size"] = self.get_execution_plan().batch_size
        self._get_state().snapshot_count += workload.count_snapshots(x)
        return super().predict(**arguments)
