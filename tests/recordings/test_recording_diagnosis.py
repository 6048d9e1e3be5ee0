"""The notes and errors that explain a recording with poor packets, or with none."""

import numpy as np
import pytest

from rfzoo import data
from tests.assertions import find_note, get_codes, raises_user_error
from tests.synthetic_recordings import (
    generate_noise,
    generate_recording,
    generate_three_packets,
    write_sigmf,
)

RATE_OPTION = {"sample_rate": 20e6}


@pytest.fixture(scope="module")
def samples():
    return generate_three_packets()


def test_receiver_defects_keep_the_packets_and_add_one_note(samples, tmp_path):
    path = tmp_path / "a.cf32"
    samples_with_nan = samples.copy()
    samples_with_nan[320] = np.nan
    cases = [
        (samples + np.complex64(0.3), "large_dc_offset", {}),
        (
            np.clip(samples.view(np.float32), -0.2, 0.2),
            "clipped_packets",
            {"clipped_count": 3, "packet_count": 3},
        ),
        (samples_with_nan, "non_finite_samples", {}),
    ]
    for defective_samples, code, expected_values in cases:
        defective_samples.tofile(path)
        result = data.load(path, **RATE_OPTION)
        assert len(result) == 3
        assert result.usable().all()
        assert get_codes(result.notes) == [code]
        assert result.notes[0].values.items() >= expected_values.items()


def test_wrong_datatype_is_diagnosed(samples, tmp_path):
    samples.tofile(tmp_path / "a.dat")
    with raises_user_error("no_packets_found") as caught:
        data.load(tmp_path / "a.dat", datatype="ci16_le", **RATE_OPTION)
    diagnosis = find_note(caught.value.values["causes"], "wrong_datatype")
    assert diagnosis.values["datatype"] == "cf32_le"


def test_recording_without_packets_is_an_error_unless_allow_empty(tmp_path):
    path = write_sigmf(tmp_path / "a", generate_noise(5000).tobytes(), "cf64_le")
    with raises_user_error("no_packets_found"):
        data.load(path)
    assert data.load(path, allow_empty=True, equalized=True).iq.shape == (0, 256, 2)


@pytest.mark.parametrize(
    ("rms", "expected_codes"),
    [
        (2, ["low_adc_resolution"]),
        (5, ["low_adc_resolution"]),
        (12, []),
        (40, []),
        (150, ["clipped_packets"]),
    ],
)
def test_8_bit_recording_reports_too_little_or_too_much_gain(tmp_path, rms, expected_codes):
    values = generate_recording(300 + 1000 * np.arange(20), gain=1, snr_db=5).view("f4")
    np.clip(values * rms, -128, 127).round().astype("i1").tofile(tmp_path / "a.cs8")
    assert get_codes(data.load(tmp_path / "a.cs8", **RATE_OPTION).notes) == expected_codes


def test_non_ofdm_bursts_are_counted(tmp_path):
    barker_code = [1, -1, 1, 1, -1, 1, 1, 1, -1, -1, -1]
    chips = np.kron(np.random.default_rng(0).choice([-0.1, 0.1], 300), barker_code)
    beacon = np.pad(chips[np.arange(6000) * 11 // 20], 1500)
    beacons = np.pad(np.tile(beacon, 4), (0, 6000))
    samples = generate_recording([36_000], sample_count=42_000) + beacons
    samples[36_600:40_000] += 0.1 * generate_noise(3400)  # The rest of a long OFDM packet.
    path = tmp_path / "a.cf32"

    samples.astype("c8").tofile(path)
    (note,) = data.load(path, **RATE_OPTION).notes
    assert (note.code, note.values["burst_count"]) == ("non_ofdm_bursts", 4)

    samples[:36_000].astype("c8").tofile(path)
    with raises_user_error("no_packets_found") as caught:
        data.load(path, **RATE_OPTION)
    assert find_note(caught.value.values["causes"], "non_ofdm_bursts").values["burst_count"] == 4


def test_diagnosis_finds_the_only_packet_in_a_long_recording(tmp_path):
    generate_recording([250_000], sample_count=400_000).conj().tofile(tmp_path / "a.cf32")
    with raises_user_error("no_packets_found") as caught:
        data.load(tmp_path / "a.cf32", **RATE_OPTION)
    assert get_codes(caught.value.values["causes"]) == ["swapped_iq"]
