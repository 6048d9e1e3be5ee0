"""Small networks on hardware features of the 802.11 preamble. See docs/preamble-net.md."""

import keras
from keras import layers

from rfzoo.backbones.patch_mlp import apply_patch_block
from rfzoo.errors import UserError
from rfzoo.features.preamble_fit import SAMPLE_RATE, SNAPSHOT_LENGTH, STF_PERIOD
from rfzoo.layers import (
    NormalizeIQ,
    PreambleFit,
    Resample,
    Settling,
    ShortFieldFeatures,
    ShortFieldSpectrum,
    Sinusoids,
    Synchronize,
    TraitEncoding,
)
from rfzoo.layers.base import Tensor
from rfzoo.layers.short_field import STF_LENGTH

# A lower rate captures less than half of a 20 MHz channel.
_MIN_SAMPLE_RATE = 10e6
_PATCH_SIZE = 3 * STF_PERIOD
_HIDDEN_LAYER_COUNT = 2
_SPECTRUM_DROPOUT_RATE = 0.3
_V1_PATCH_SIZE = 64
_V1_MIN_CFO_PERIOD_HZ = 10e3


def preamble_net(
    length: int = 256,
    sample_rate: float = SAMPLE_RATE,
    width: int = 256,
    features: bool = True,
    learned: bool = True,
    spectrum: int = 4,
) -> keras.Model:
    """Build an MLP on the preamble's carrier leakage, CFO, onset, settling, spectrum and patches.

    It reads a snapshot's first 10.24 µs. Other rates are resampled to 25 Msps, and shorter
    snapshots are padded.

    Args:
        features: use the leakage, the CFO, the onset and the settling.
        learned: use the patch network.
        spectrum: the number of features that are learned from the L-STF's spectrum. 0 omits that
            branch, which gives the network of rfzoo 0.1.
    """
    _check_arguments(sample_rate, features, learned)
    inputs = keras.Input((length, 2), name="iq")
    x = NormalizeIQ(name="normalize")(inputs)
    if sample_rate != SAMPLE_RATE or length < SNAPSHOT_LENGTH:
        x = Resample(SAMPLE_RATE / sample_rate, SNAPSHOT_LENGTH, name="resample")(x)
    fit = PreambleFit(name="preamble_fit")(x)
    branches = []
    if features:
        branches.append(TraitEncoding(name="traits")([fit["traits"], fit["deviations"]]))
        branches.append(Settling(name="settling")([fit["aligned"], fit["fitted"], fit["noise"]]))
    if learned:
        branches.append(apply_patch_block(fit["aligned"], max(width // 4, 1), _PATCH_SIZE, "relu"))
    if spectrum:
        branches.append(_apply_spectrum_branch(fit, max(width // 4, 1), spectrum))
    return keras.Model(inputs, _merge_branches(branches, width), name="preamble_net")


def preamble_net_v1(
    length: int = 256,
    sample_rate: float = SAMPLE_RATE,
    width: int = 256,
    features: bool = True,
    learned: bool = True,
) -> keras.Model:
    """Build the `preamble_net` of records, checkpoints and searches of format version 1."""
    _check_arguments(sample_rate, features, learned)
    inputs = keras.Input((length, 2), name="iq")
    x = NormalizeIQ(name="normalize")(inputs)
    if sample_rate != SAMPLE_RATE or length < STF_LENGTH:
        resampled_length = max(round(length * SAMPLE_RATE / sample_rate), STF_LENGTH)
        x = Resample(SAMPLE_RATE / sample_rate, resampled_length)(x)
    branches = []
    if features:
        min_cfo_period = _V1_MIN_CFO_PERIOD_HZ / ShortFieldFeatures.HERTZ_PER_UNIT
        stf_features = ShortFieldFeatures()(x)
        branches.append(Sinusoids(min_cfo_period, octaves=8)(stf_features))
    if learned:
        synchronized = Synchronize()(x)
        branches.append(apply_patch_block(synchronized, max(width // 4, 1), _V1_PATCH_SIZE, "relu"))
    return keras.Model(inputs, _merge_branches(branches, width), name="preamble_net_v1")


def _apply_spectrum_branch(fit: dict[str, Tensor], width: int, feature_count: int) -> Tensor:
    """Learn `feature_count` features from the L-STF's spectrum.

    The spectrum shows the channel too. The bottleneck keeps the network from memorising every
    training link, and dropping the whole branch keeps the other branches sufficient without it.
    """
    x = ShortFieldSpectrum(name="spectrum")([fit["aligned"], fit["traits"]])
    x = layers.Dense(width, activation="relu", name="spectrum_hidden")(x)
    x = layers.Dense(feature_count, name="spectrum_bottleneck")(x)
    return layers.Dropout(_SPECTRUM_DROPOUT_RATE, noise_shape=(None, 1), name="spectrum_dropout")(x)


def _check_arguments(sample_rate: float, features: bool, learned: bool) -> None:
    if not (features or learned):
        raise UserError(
            "no_preamble_net_branch",
            "preamble_net needs at least one of `features` and `learned`. "
            "Received: features={features}, learned={learned}.",
            features=features,
            learned=learned,
        )
    if sample_rate < _MIN_SAMPLE_RATE:
        raise UserError(
            "sample_rate_too_low_for_preamble_net",
            "preamble_net reads Wi-Fi preambles, which need at least {min_msps:g} Msps. For other "
            "signals, set {option.model} to patch_mlp, cnn or resnet18. "
            "Received: sample_rate={msps:g} Msps.",
            min_msps=_MIN_SAMPLE_RATE / 1e6,
            msps=sample_rate / 1e6,
        )


def _merge_branches(branches: list[Tensor], width: int) -> Tensor:
    """Concatenate the branches, and map them through an MLP to `width // 2` features."""
    x = layers.Concatenate()(branches) if len(branches) > 1 else branches[0]
    for _ in range(_HIDDEN_LAYER_COUNT):
        x = layers.Dense(width, activation="relu")(x)
    return layers.Dense(width // 2)(x)
