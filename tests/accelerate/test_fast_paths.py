"""The optimised forward and backward passes, compared with the unmodified Keras layers."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import rfzoo
from rfzoo._accelerate import patch_major, plan, winograd
from rfzoo._accelerate.plan import accelerate_model
from rfzoo._accelerate.resnet_graph import ResNetGraph, find_resnet
from rfzoo.data import Snapshots
from rfzoo.data.simulator import simulate
from rfzoo.layers import NormalizeIQ
from rfzoo.layers.cloning import copy_model
from rfzoo.utils import devices
from tests.accelerate.helpers import (
    compute_features_and_gradients,
    compute_relative_error,
    generate_noise,
    perturb_vector_weights,
)
from tests.assertions import raises_user_error


@pytest.fixture(autouse=True)
def fixed_random_seed():
    keras.utils.set_random_seed(0)


@pytest.mark.parametrize("strides", [1, 2, 3, 4])
@pytest.mark.parametrize("length", [1, 2, 7, 8, 17])
def test_winograd_transforms_compute_convolution(length, strides):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=length)
    taps = rng.normal(size=3)
    transforms = winograd.compute_transforms(length, strides)
    tile_count = len(transforms.input_transform) // len(transforms.kernel_transform)
    transformed_taps = np.repeat(transforms.kernel_transform @ taps, tile_count)
    products = (transforms.input_transform @ signal) * transformed_taps
    expected = np.correlate(np.pad(signal, 1), taps)[::strides]
    np.testing.assert_allclose(transforms.output_transform @ products, expected, atol=1e-12)


def test_winograd_halves_multiplication_count():
    assert len(winograd.compute_transforms(16, 1).input_transform) == 3 * 16 // 2


@pytest.mark.parametrize(
    ("implementation", "length", "width"),
    [("numba", 256, 16), ("numba", 75, 32), ("numba", 2048, 16), ("onednn", 75, 32)],
)
def test_resnet_training_pass_matches_outputs_gradients_and_statistics(
    implementation, length, width, monkeypatch
):
    if implementation == "onednn":
        # This path serves bfloat16, whose rounding would hide an error.
        monkeypatch.setattr(ResNetGraph, "supports_kernels", lambda _: False)
    reference_model = perturb_vector_weights(rfzoo.backbones.resnet18(length, width))
    model = copy_model(reference_model)
    accelerated_model = accelerate_model(model, "float32")
    assert accelerated_model.implementation == implementation

    max_errors = []
    for iq in np.split(generate_noise(30, length), 5):
        features, gradients = compute_features_and_gradients(
            accelerated_model, model.trainable_weights, iq
        )
        expected_features, expected_gradients = compute_features_and_gradients(
            reference_model, reference_model.trainable_weights, iq
        )
        assert compute_relative_error(features, expected_features) < 1e-4
        actual = [features, *gradients, *model.non_trainable_weights]
        expected = [expected_features, *expected_gradients, *reference_model.non_trainable_weights]
        max_errors.append(max(map(compute_relative_error, actual, expected)))
    # Rounding can move one ReLU input across zero, which changes that batch's gradients by 1%.
    assert min(max_errors) < 1e-4
    assert max(max_errors) < 0.1


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.02)])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("resnet18", {"width": 32}),
        ("hamiltonian_transformer", {"depth": 1, "width": 16, "num_heads": 1}),
    ],
)
def test_compiled_prediction_uses_current_weights(name, arguments, precision, tolerance):
    model = rfzoo.models.build(name, 5, length=64, **arguments)
    assert bool(accelerate_model(model).resnet) == (name == "resnet18")
    # Enough batches to trigger compilation, and a last batch of one snapshot.
    iq = generate_noise(4 * 512 + 1, 64)
    for _ in range(2):
        perturb_vector_weights(model)
        scores = rfzoo.predict(model, Snapshots.from_arrays(iq), precision)
        assert compute_relative_error(scores[-40:], model(iq[-40:])) < tolerance
    assert {layer.compute_dtype for layer in model.layers if layer.weights} == {"float32"}


def test_calibrated_resnet_keeps_carrier_shift_and_cfo_likelihood():
    data = simulate(3, 1, 1, 700)
    run = rfzoo.fit(data.take(slice(0, None, 40)), "resnet18", settings={"width": 8, "epochs": 1})
    model = rfzoo.calibrate(run.model, data.take(slice(5)))
    assert len(accelerate_model(model).resnet.preprocessing_layers) == 2
    scores = rfzoo.predict(model, data, "float32")
    assert compute_relative_error(scores[:20], model(data.iq[:20])) < 1e-4


def apply_broadcasting_sum(x):
    return keras.layers.Add()([x, keras.layers.MaxPooling1D(16, padding="same")(x)])


@pytest.mark.parametrize(
    "unsupported_layer",
    [
        keras.layers.Dropout(0.5),
        keras.layers.ReLU(max_value=6),
        keras.layers.MaxPooling1D(),
        keras.layers.BatchNormalization(),
        keras.layers.Conv1D(4, 1, use_bias=False),
        apply_broadcasting_sum,
    ],
)
def test_find_resnet_returns_none_for_unsupported_layer(unsupported_layer):
    def build_model(last_layer):
        inputs = keras.Input((16, 2))
        x = NormalizeIQ()(inputs)
        x = keras.layers.Conv1D(4, 1, use_bias=False)(x)
        x = keras.layers.BatchNormalization()(x)
        return keras.Model(inputs, keras.layers.GlobalAveragePooling1D()(last_layer(x)))

    assert find_resnet(build_model(keras.layers.ReLU())) is not None
    assert find_resnet(build_model(unsupported_layer)) is None


@pytest.mark.parametrize(
    ("name", "arguments", "precision", "tolerance"),
    [
        ("hamiltonian_transformer", {"width": 16, "depth": 1}, "float32", 1e-4),
        ("hamiltonian_transformer", {"width": 16, "depth": 1}, "bfloat16", 0.05),
        ("transformer", {"width": 16, "depth": 1}, "float32", 1e-4),
        ("cnn", {}, "float32", 1e-4),
        ("patch_mlp", {"width": 8, "patch": 16}, "float32", 1e-4),
        ("ib_rff", {"width": 16, "patch": 16, "dropout": 0.0}, "float32", 1e-4),
        ("resnet18", {"width": 4}, "float32", 1e-2),
    ],
)
def test_substituted_layers_match_original_gradients(name, arguments, precision, tolerance):
    model = perturb_vector_weights(rfzoo.models.get_model_spec(name).backbone(75, **arguments))
    accelerated_model = accelerate_model(model, precision)
    copied_layer_types = {type(layer) for layer in accelerated_model.optimized_copy.layers}
    assert copied_layer_types & set(accelerated_model.substitutes.values())

    def compute_flat_gradient(forward_pass):
        iq = generate_noise(5, 75)
        _, gradients = compute_features_and_gradients(forward_pass, model.trainable_weights, iq)
        return tf.concat([tf.reshape(gradient, [-1]) for gradient in gradients], axis=0)

    actual = compute_flat_gradient(accelerated_model)
    assert compute_relative_error(actual, compute_flat_gradient(model)) < tolerance


def test_channels_first_mixer_drops_the_same_fraction_as_the_original():
    inputs = generate_noise(200, 32)
    mixer = patch_major.ConvMixer(dropout=0.3)
    assert np.mean(np.asarray(mixer(inputs, training=True)) == 0) == pytest.approx(0.3, abs=0.02)
    assert np.mean(np.asarray(mixer(inputs)) == 0) < 0.01


def test_transformer_layer_normalization_is_compiled_with_xla():
    model = rfzoo.backbones.transformer(64, width=16, depth=1)
    forward_pass = tf.function(accelerate_model(model, "float32"))
    graph = forward_pass.get_concrete_function(tf.constant(generate_noise(2, 64))).graph
    assert any("_XlaMustCompile" in node.attr for node in graph.as_graph_def().node)


@pytest.mark.parametrize("is_nested", [False, True])
def test_model_with_lambda_layer_keeps_its_outputs(is_nested):
    doubling_layer = keras.layers.Lambda(lambda x: 2 * x)
    if is_nested:
        doubling_layer = keras.Sequential([doubling_layer])
    inputs = keras.Input((8, 2))
    model = keras.Model(inputs, keras.layers.GlobalAveragePooling1D()(doubling_layer(inputs)))
    iq = generate_noise(3, 8)
    np.testing.assert_allclose(accelerate_model(model)(iq), 2 * iq.mean(axis=1), atol=1e-6)


@pytest.mark.parametrize(
    ("build_backbone", "small_snapshot_count", "large_snapshot_count"),
    [(rfzoo.backbones.cnn, 10**4, 10**5), (rfzoo.backbones.preamble_net, 10**5, 10**6)],
)
def test_xla_is_selected_only_for_long_training(
    build_backbone, small_snapshot_count, large_snapshot_count
):
    accelerated_model = accelerate_model(build_backbone())
    assert accelerated_model.select_jit_compile(small_snapshot_count) is False
    assert accelerated_model.select_jit_compile(large_snapshot_count) is True


def test_xla_is_selected_for_narrow_convolution_even_in_short_training():
    inputs = keras.Input((64, 2))
    x = keras.layers.Dense(4)(inputs)
    x = keras.layers.Conv1D(8, 1, strides=2, padding="same")(x)
    model = keras.Model(inputs, keras.layers.Flatten()(x))
    assert accelerate_model(model).select_jit_compile(1) is True


def test_default_model_learns_under_xla(monkeypatch):
    monkeypatch.setattr(plan, "_MIN_SNAPSHOTS_FOR_XLA_WITH_PREAMBLE_FIT", 0)
    jit_compile_values = []
    callback = keras.callbacks.LambdaCallback(
        on_train_end=lambda _: jit_compile_values.append(callback.model.jit_compile)
    )
    settings = {"epochs": 1, "width": 32}
    run = rfzoo.fit(simulate(3, 1, 1, 60), settings=settings, callbacks=[callback], progress=False)
    assert jit_compile_values == [True]
    assert run.record["test"]["accuracy"] > 0.8


def test_substituted_wisig_cnn_matches_original_outputs():
    model = perturb_vector_weights(rfzoo.backbones.wisig_cnn(75))
    iq = generate_noise(5, 75)
    assert compute_relative_error(accelerate_model(model)(iq), model(iq)) < 1e-5


@pytest.mark.parametrize("name", ["hamiltonian_transformer", "resnet18", "cnn"])
def test_environment_variable_disables_every_optimization(name, monkeypatch):
    monkeypatch.setenv("RFZOO_ACCELERATE", "0")
    model = rfzoo.models.build(name, 3, length=64)
    accelerated_model = accelerate_model(model)
    assert accelerated_model.optimized_copy is None
    assert accelerated_model.resnet is None
    assert accelerated_model.kernel_graph is None
    assert not accelerated_model.use_micro_batches
    assert not accelerated_model.use_bfloat16
    assert accelerated_model.jit_compile == "auto"
    assert accelerated_model.max_steps_per_execution == 1
    iq = generate_noise(2, 64)
    np.testing.assert_array_equal(accelerated_model(iq), model(iq))


@pytest.mark.parametrize("name", ["hamiltonian_transformer", "transformer"])
def test_int8_quantization_changes_transformer_logits_by_under_5_percent(name):
    model = rfzoo.models.build(name, 6, length=64, depth=2, width=32)
    data = Snapshots.from_arrays(generate_noise(600, 64))
    float32_logits = rfzoo.predict(model, data, "float32")
    model.quantize("int8")
    assert 0 < compute_relative_error(rfzoo.predict(model, data), float32_logits) < 0.05


def test_predictions_are_equal_before_and_after_compilation():
    model = rfzoo.models.cnn(3, length=16)
    data = Snapshots.from_arrays(generate_noise(3, 16))
    for snapshot_count in (3, 1) * 15:
        batch = data.take(slice(snapshot_count))
        assert compute_relative_error(rfzoo.predict(model, batch), model(batch.iq)) < 1e-5


def test_predict_rejects_unknown_precision():
    model = rfzoo.models.cnn(3, length=16)
    with raises_user_error("unknown_name", category="precision", suggestion="bfloat16"):
        rfzoo.predict(model, Snapshots.from_arrays(generate_noise(3, 16)), "bfloat")


def test_native_bfloat16_is_unavailable_when_onednn_is_disabled(monkeypatch):
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
    assert not devices.has_native_bfloat16.__wrapped__()
