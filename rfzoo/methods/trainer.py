"""The functional Keras model that holds a backbone, a method and its loss terms."""

import functools
import inspect
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import keras
from keras import ops

from rfzoo._accelerate.model_mixin import AccelerationMixin
from rfzoo.diagnostics import Diagnostic
from rfzoo.errors import create_unknown_name_error
from rfzoo.layers import ModelCard
from rfzoo.layers.base import Tensor, register_layer
from rfzoo.methods import graph, state
from rfzoo.methods.base import Method
from rfzoo.methods.fit_callback import ObjectiveCallback
from rfzoo.methods.graph import EMBEDDING_LAYER_NAME as EMBEDDING_LAYER_NAME
from rfzoo.methods.labels import (
    DENSE_TARGETS,
    ClassificationLoss,
    extract_labels,
    resolve_metrics,
    select_columns,
)
from rfzoo.methods.objective import CLASSIFICATION_TERM, Objective
from rfzoo.utils.logging import log_message


@dataclass
class _Parts:
    """The objects that Keras must neither track nor save as attributes of a `Trainer`.

    Attributes:
        tail: the graph from the backbone's features to the logits.
        token_backbone: the backbone with its tokens as a second output, if the method needs them.
        spec: the description of the objective that the graph stores.
        last_call: this thread's activations, which `call` leaves for `compute_loss`.
    """

    backbone: keras.Model
    tail: keras.Model
    token_backbone: keras.Model | None
    spec: graph.ObjectiveSpec
    classifier: keras.Model | None = None
    compile_arguments: dict[str, Any] = field(default_factory=dict)
    last_call: threading.local = field(default_factory=threading.local)


@dataclass
class _Arguments:
    """The parameters of `Trainer`."""

    backbone: keras.Model
    method: Method
    augmentation: keras.Layer | None = None
    name: str | None = None
    card: ModelCard | None = None


@register_layer
class Trainer(AccelerationMixin, keras.Model):
    """A functional model from I/Q to logits that holds its method's loss terms, and logs each.

    `compile` needs no loss. A given loss is the classification loss, and is applied to logits.
    `fit` takes `(iq, transmitter)`, `(iq, (transmitter, receiver))`, the labels as a dictionary,
    or TFDS's dictionaries unchanged. A label of -1 means unlabelled.

    Attributes:
        forward_pass: a faster equivalent of `step_backbone`, or None. It is never saved.
        card: the `ModelCard` that ends the saved model, or None.
    """

    __signature__ = inspect.signature(_Arguments).replace(return_annotation=inspect.Signature.empty)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # Keras passes a graph's inputs and outputs when it loads or clones the model.
        if "backbone" not in kwargs and not (args and isinstance(args[0], keras.Layer)):
            super().__init__(*args, **kwargs)
            self._restore_objective()
            return
        arguments = _Arguments(*args, **kwargs)
        backbone = arguments.backbone
        logits = graph.connect_head(backbone, arguments.method, arguments.card, is_marked=True)
        super().__init__(backbone.inputs[0], logits, name=arguments.name or backbone.name)
        self._attach_objective(backbone, arguments.method, arguments.augmentation)

    def _restore_objective(self) -> None:
        spec = getattr(self.get_layer(EMBEDDING_LAYER_NAME), "spec", graph.ObjectiveSpec())
        backbone, method = graph.restore_method(self, spec)
        augmentation = spec.augmentation
        if augmentation is not None:
            augmentation = graph.clone_augmentation(augmentation)
        self._attach_objective(backbone, method, augmentation)
        self._parts.spec.missing_names = spec.missing_names
        self.set_loss_weights(**spec.loss_weights)

    def _attach_objective(
        self, backbone: keras.Model, method: Method, augmentation: keras.Layer | None
    ) -> None:
        features = backbone.outputs[0]
        symbolic_activations = {"iq": self.inputs[0], "features": features}
        token_backbone = None
        if method.needs_tokens:
            symbolic_activations["tokens"] = graph.find_tokens(backbone)
            outputs = [features, symbolic_activations["tokens"]]
            token_backbone = keras.Model(backbone.inputs[0], outputs)
        spec = graph.describe_method(self, backbone, method)
        spec.augmentation = augmentation
        marker = self.get_layer(EMBEDDING_LAYER_NAME)
        # A clone that shares its layers must not replace the spec of the original model.
        if getattr(marker, "spec", None) is None or not marker.spec.is_attached:
            spec.is_attached = True
            marker.spec = spec
        self._parts = _Parts(backbone, keras.Model(features, self.outputs[0]), token_backbone, spec)

        self.method = method
        self.augmentation = augmentation
        self.forward_pass: Any = None
        self.card = self.layers[-1] if isinstance(self.layers[-1], ModelCard) else None
        # `call` also takes dictionaries, and the backbone checks the shape.
        self.input_spec = None
        symbolic_activations["logits"] = self.outputs[0]
        shapes = {name: tensor.shape[1:] for name, tensor in symbolic_activations.items()}
        # A dynamic axis gets the default length of the method's task.
        shapes = {
            name: tuple(size or method.task.length or 1 for size in shape)
            for name, shape in shapes.items()
        }
        self.objective = Objective(method, shapes)
        self.loss_trackers = list(self.objective.trackers.values())
        if augmentation is not None:
            augmentation(ops.zeros((1, *shapes["iq"])), training=False)

    @property
    def backbone(self) -> keras.Model:
        """The functional model from I/Q to features, which shares this model's layers."""
        return self._parts.backbone

    @property
    def step_backbone(self) -> keras.Model:
        """`backbone`, with its tokens as a second output if the method needs them."""
        return self._parts.token_backbone or self.backbone

    @property
    def classifier(self) -> keras.Model:
        """A plain Keras model that shares this model's graph, and has no auxiliary heads."""
        classifier = self._parts.classifier
        if classifier is None or (self.card is not None and self.card not in classifier.layers):
            logits = graph.connect_head(self.backbone, self.method, self.card, is_marked=False)
            classifier = keras.Model(self.inputs[0], logits, name=self.name)
            self._parts.classifier = classifier
        return classifier

    @property
    def variables(self) -> list[keras.Variable]:
        # Keras reads this property while it constructs the graph, before the objective exists.
        objective = getattr(self, "objective", None)
        return super().variables + (objective.variables if objective else [])

    @property
    def replica_count(self) -> int:
        """The number of devices that share each batch under `tf.distribute`."""
        strategy = getattr(self, "distribute_strategy", None)
        return strategy.num_replicas_in_sync if strategy else 1

    def copy_with_card(self, card: ModelCard | None) -> "Trainer":
        """Create an uncompiled model without augmentation that shares these weights."""
        model = Trainer(self.backbone, self.method, name=self.name, card=card)
        model.set_loss_weights(**self._parts.spec.loss_weights)
        return model

    def get_loss_weights(self) -> dict[str, float]:
        """Return the weight of each loss term. "transmitter" is the classification loss."""
        spec = self._parts.spec
        weights = spec.settings | spec.loss_weights
        return {name: float(weights.get(name, 1.0)) for name in self.objective.term_weights}

    def set_loss_weights(self, **weights: float) -> None:
        """Change the weights of loss terms by name, without compiling the model again."""
        for name, weight in weights.items():
            if name not in self.objective.term_weights:
                raise create_unknown_name_error("loss term", name, self.objective.term_weights)
            self.objective.term_weights[name].assign(float(weight))
            self._parts.spec.loss_weights[name] = float(weight)
            if name in self.method.defaults:
                self.method.settings[name] = float(weight)

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Tensor:
        activations = self.run_forward_pass(inputs, training)
        self._parts.last_call.activations = activations
        return activations["logits"]

    def run_forward_pass(self, inputs: Any, training: bool | None) -> dict[str, Any]:
        """Compute the fields of a `Batch` that do not depend on labels."""
        if isinstance(inputs, Mapping):
            inputs = inputs["iq" if "iq" in inputs else self.inputs[0].name]
        elif isinstance(inputs, list | tuple) and len(inputs) == 1:
            inputs = inputs[0]
        iq = ops.cast(ops.convert_to_tensor(inputs), "float32")
        activations: dict[str, Any] = {}
        second_view = None
        if training:
            if self.augmentation is not None:
                iq = ops.stop_gradient(self.augmentation(iq, training=True))
            transform = functools.partial(self.method.transform_inputs, iq)
            extras = dict(self.method(iq, compute=transform, training=True))
            iq = extras.pop("iq")
            second_view = extras.pop("second_view", None)
            activations["extras"] = extras

        views = iq if second_view is None else ops.concatenate([iq, second_view])
        forward_pass = self.forward_pass or self.step_backbone
        features = forward_pass(views, training=training)
        if self.method.needs_tokens:
            features, tokens = features
            activations["tokens"] = ops.cast(tokens, "float32")[: ops.shape(iq)[0]]
        features = ops.cast(features, "float32")
        if second_view is not None:
            features, activations["second_features"] = ops.split(features, 2)
        logits = self._parts.tail(features, training=training)
        return {"iq": iq, "features": features, "logits": logits, **activations}

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:
        """Compute the weighted sum of the loss terms and the layers' regularization losses."""
        activations = vars(self._parts.last_call).pop("activations", None)
        if activations is None or activations["logits"] is not y_pred:
            activations = self.run_forward_pass(x, training)
            if y_pred is not None:
                activations["logits"] = y_pred
        layer_losses = [ops.sum(ops.cast(loss, "float32")) for loss in self.losses]
        loss = self.objective.compute_loss(activations, x, y, sample_weight, training)
        # Every replica computes the global loss, and their gradients are summed.
        return (loss + sum(layer_losses)) / self.replica_count

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        labels = extract_labels(x, y, self.method.task.num_classes)
        transmitters = labels.get("transmitter", -ops.ones_like(y_pred[:, 0], "int32"))
        weights = ops.cast(transmitters >= 0, "float32")
        sample_weight = select_columns(sample_weight).get("transmitter")
        if sample_weight is not None and self._parts.compile_arguments["weighted_metrics"]:
            weights = weights * ops.cast(ops.reshape(sample_weight, (-1,)), "float32")
        targets = labels.get(DENSE_TARGETS, ops.maximum(transmitters, 0))
        logs = super().compute_metrics(x, targets, y_pred, weights)
        for name, tracker in self.objective.trackers.items():
            if self.objective.get_required_label(name) not in (None, *labels):
                del logs[tracker.name]
        return logs

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        """Configure the model as `keras.Model.compile` does.

        Args:
            loss: the classification loss; the default is the cross-entropy. A loss that has a
                `from_logits` option gets `from_logits=True`.
            loss_weights: a dictionary for `set_loss_weights`, or the classification loss's weight.
        """
        self.objective.classification_loss = ClassificationLoss(loss)
        if isinstance(loss_weights, Mapping):
            self.set_loss_weights(**loss_weights)
        elif loss_weights is not None:
            (classification_weight,) = keras.tree.flatten(loss_weights)
            self.set_loss_weights(**{CLASSIFICATION_TERM: classification_weight})
        self._parts.compile_arguments = {
            "loss": loss,
            "metrics": metrics,
            "weighted_metrics": weighted_metrics,
        }
        metrics = resolve_metrics(metrics) or None
        weighted_metrics = resolve_metrics(weighted_metrics) or None
        if weighted_metrics is None:
            # Only a weighted metric can exclude the unlabelled examples.
            metrics, weighted_metrics = None, metrics
        super().compile(optimizer, None, None, metrics, weighted_metrics, *args, **kwargs)
        self.loss = loss

    def get_compile_config(self) -> dict[str, Any]:
        arguments = keras.saving.serialize_keras_object(self._parts.compile_arguments)
        return super().get_compile_config() | arguments

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    def fit(self, *args: Any, total_epochs: int | None = None, **kwargs: Any) -> Any:
        """Train as `keras.Model.fit` does. Class and sample weights apply to classification.

        Args:
            total_epochs: the length of a training that spans several calls, for `Batch.progress`.
        """
        arguments = inspect.signature(keras.Model.fit).bind(self, *args, **kwargs).arguments
        del arguments["self"]
        self._log_missing_classes()
        callbacks = arguments.get("callbacks") or []
        if isinstance(callbacks, keras.callbacks.CallbackList):
            callbacks = callbacks.callbacks
        arguments["callbacks"] = [ObjectiveCallback(total_epochs), *keras.tree.flatten(callbacks)]
        # Keras's own `class_weight` accepts only one column of labels.
        self.objective.set_class_weights(arguments.pop("class_weight", None) or {})
        try:
            return super().fit(**arguments)
        finally:
            self.objective.set_class_weights({})

    def _log_missing_classes(self) -> None:
        for name in self._parts.spec.missing_names:
            note = Diagnostic(
                "training_class_unavailable",
                "The model was saved with {name}, and trains without it because it was not "
                "available on loading. Pass it in `custom_objects`, or register it with Keras.",
                name=name,
            )
            log_message(f"note: {note}")

    def evaluate(self, *args: Any, return_dict: bool = False, **kwargs: Any) -> Any:
        """Evaluate as `keras.Model.evaluate` does. `return_dict=True` adds the defined terms."""
        logs = super().evaluate(*args, return_dict=True, **kwargs)
        self.objective.check_label_range(logs)
        for name in self.objective.list_undefined_logs():
            logs.pop(name, None)
        return logs if return_dict else self._flatten_metrics_in_order(logs)

    def _flatten_metrics_in_order(self, logs: dict[str, Any]) -> Any:
        # Without the terms, `loss, accuracy = model.evaluate(...)` works for every method.
        term_log_names = [tracker.name for tracker in self.loss_trackers]
        logs = {name: value for name, value in logs.items() if name not in term_log_names}
        return super()._flatten_metrics_in_order(logs)

    def save(self, *args: Any, **kwargs: Any) -> None:
        if self.card is not None and self.card not in self.layers:
            self.copy_with_card(self.card).save(*args, **kwargs)
        else:
            super().save(*args, **kwargs)

    def load_weights(self, filepath: Any, *args: Any, **kwargs: Any) -> None:
        """Load weights as Keras does. A file without auxiliary heads leaves them unchanged."""
        path = Path(filepath)
        if not path.is_file() or state.has_auxiliary_heads(path):
            super().load_weights(filepath, *args, **kwargs)
            return
        self.classifier.load_weights(filepath, *args, **kwargs)
        state.load_legacy_state(self, path)

    def export(self, *args: Any, **kwargs: Any) -> Any:
        forward_pass = self.forward_pass
        self.forward_pass = None
        try:
            return super().export(*args, **kwargs)
        finally:
            self.forward_pass = forward_pass
