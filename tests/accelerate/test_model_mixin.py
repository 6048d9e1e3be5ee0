"""The optimisations under Keras's own `fit`, `evaluate` and `predict`."""

import os

import keras
import numpy as np
import pytest
import tensorflow as tf

import rfzoo
from rfzoo._accelerate import enable_memory_pool, workload
from rfzoo._accelerate.fast_attention import ShortHamiltonianAttention
from rfzoo._accelerate.plan import accelerate_model
from tests.accelerate.helpers import (
    compute_features_and_gradients,
    compute_relative_error,
    generate_noise,
    perturb_vector_weights,
)
from tests.assertions import raises_user_error

IQ = generate_noise(40, 64)
LABELS = np.arange(40) % 3


def build_transformer():
    keras.utils.set_random_seed(0)
    model = rfzoo.models.hamiltonian_transformer(3, length=64, width=16, depth=1, num_heads=1)
    model.set_precision("float32")
    return model


def count_kernel_calls(model):
    return model.get_execution_plan()._kernel_pass.network.forward_count


def test_plain_fit_uses_the_kernels_and_matches_the_plain_layers(monkeypatch, tmp_path):
    def train_model():
        model = build_transformer()
        model.compile(keras.optimizers.SGD(0.1))
        model.fit(IQ, LABELS, batch_size=20, shuffle=False, verbose=0)
        return model

    model = train_model()
    assert count_kernel_calls(model) == 2
    logits = model.predict(IQ, verbose=0)
    assert count_kernel_calls(model) == 3
    assert compute_relative_error(logits, model(IQ)) < 1e-5
    assert count_kernel_calls(model) == 3

    model.save(tmp_path / "model.keras")
    loaded_model = keras.saving.load_model(tmp_path / "model.keras")
    assert not any("_accelerate" in type(layer).__module__ for layer in loaded_model.layers)
    assert {"jit_compile", "steps_per_execution"}.isdisjoint(loaded_model.get_compile_config())

    monkeypatch.setenv("RFZOO_ACCELERATE", "0")
    assert compute_relative_error(logits, train_model()(IQ)) < 1e-4


def test_explicit_jit_compile_replaces_the_kernels():
    model = build_transformer()
    assert model.get_execution_plan().implementation == "numba"
    model.compile(jit_compile=True)
    assert compute_relative_error(model.predict(IQ, verbose=0), model(IQ)) < 1e-5
    assert model.jit_compile is True
    assert model.get_execution_plan().implementation == "keras"


def test_freezing_a_resnet_stops_the_updates_of_its_moving_statistics():
    model = rfzoo.models.resnet18(3, length=64, width=16)
    assert model.get_execution_plan().resnet is not None
    model.get_layer("stem_bn").trainable = False
    assert model.get_execution_plan().resnet is None


def test_plain_fit_groups_steps_only_while_it_runs():
    model = rfzoo.models.patch_mlp(3, length=64, width=8, patch=16)
    model.compile("sgd")
    step_counts = []
    callback = keras.callbacks.LambdaCallback(
        on_train_end=lambda _: step_counts.append(model.steps_per_execution)
    )
    model.fit(IQ, LABELS, batch_size=4, callbacks=[callback], verbose=0)
    assert step_counts == [10]
    assert int(model.optimizer.iterations) == 10
    assert model.steps_per_execution == 1


@pytest.mark.parametrize(
    ("arguments", "expected_count"),
    [
        ({"x": np.zeros((3200, 1))}, 50),
        ({"x": {"iq": np.zeros((3200, 1))}, "validation_split": 0.5, "batch_size": 40}, 40),
        ({"x": np.zeros((101, 1)), "batch_size": 1}, 64),
        ({"x": np.zeros((999, 1)), "batch_size": 1, "steps_per_epoch": 101}, 1),
        ({"x": np.zeros((3200, 1)), "validation_steps": 15}, 15),
        ({"x": np.zeros((3200, 1)), "callbacks": [keras.callbacks.TerminateOnNaN()]}, 1),
        ({"x": tf.data.Dataset.range(90).batch(3)}, 30),
        ({"x": iter([])}, 1),
    ],
)
def test_steps_per_execution_never_overruns_a_limit(arguments, expected_count):
    assert workload.select_steps_per_execution(arguments, 64) == expected_count


def test_autotuning_is_off_unless_the_dataset_requests_it():
    dataset = tf.data.Dataset.from_tensor_slices(IQ).batch(8)
    strategy = rfzoo.models.patch_mlp(3, length=64, width=8, patch=16).distribute_strategy
    assert strategy.experimental_distribute_dataset(dataset).options().autotune.enabled is False

    options = tf.data.Options()
    options.autotune.enabled = True
    dataset = dataset.with_options(options)
    assert strategy.experimental_distribute_dataset(dataset).options().autotune.enabled is True


def test_interleaved_attention_matches_the_plain_layers():
    backbone = rfzoo.backbones.patch_hamiltonian(64, step=0.5, patch=16, width=16, depth=1)
    perturb_vector_weights(backbone)
    accelerated = accelerate_model(backbone)
    attention = accelerated.optimized_copy.get_layer("block1_attention")
    assert type(attention) is ShortHamiltonianAttention
    actual, expected = (
        compute_features_and_gradients(forward_pass, backbone.trainable_weights, IQ)
        for forward_pass in (accelerated, backbone)
    )
    assert compute_relative_error(actual[0], expected[0]) < 1e-5
    for actual_gradient, expected_gradient in zip(actual[1], expected[1], strict=True):
        np.testing.assert_allclose(actual_gradient, expected_gradient, rtol=1e-3, atol=1e-4)


def test_set_precision_rejects_an_unknown_name():
    with raises_user_error("unknown_name", category="precision"):
        build_transformer().set_precision("half")


def test_method_that_reads_tokens_has_the_same_loss_with_substituted_layers(monkeypatch):
    def evaluate_model():
        keras.utils.set_random_seed(0)
        model = rfzoo.models.ib_rff(3, method="hsic", length=64, width=16, patch=16)
        model.compile("sgd", run_eagerly=True)
        logs = model.evaluate(IQ, LABELS, batch_size=40, verbose=0, return_dict=True)
        return logs, model.get_execution_plan().optimized_copy

    logs, optimized_copy = evaluate_model()
    assert len(optimized_copy.outputs) == 2
    monkeypatch.setenv("RFZOO_ACCELERATE", "0")
    expected_logs, _ = evaluate_model()
    assert logs == pytest.approx(expected_logs, rel=1e-3)


def test_memory_pool_is_enabled_unless_the_user_has_chosen(monkeypatch):
    name = "TF_CPU_ALLOCATOR_USE_BFC"
    for environment, expected in [
        ({}, "true"),
        ({name: "false"}, "false"),
        ({"RFZOO_ACCELERATE": "0"}, None),
    ]:
        monkeypatch.setattr(os, "environ", environment)
        enable_memory_pool()
        assert environment.get(name) == expected
