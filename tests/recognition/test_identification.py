"""The verdicts of `identify`, and its output formats."""

import csv
import io
import json
from dataclasses import replace

import numpy as np
import pytest
import sigmf

import rfzoo
from rfzoo.data import save_npz
from rfzoo.data.simulator import Physics, simulate_recording
from rfzoo.data.tables import concatenate_snapshots, set_constant_labels
from rfzoo.saving import save_model
from tests.assertions import get_codes, raises_user_error
from tests.recognition.helpers import ENROLLED_DEVICES, shift_carrier, simulate_devices


def mix_without_labels(*parts, shift_hz=0.0):
    data = set_constant_labels(concatenate_snapshots(parts, "air"), transmitter="unlabelled")
    return shift_carrier(data, shift_hz)


def summarize_senders(result):
    return [(sender["outcome"], sender["verdict"], sender["packets"]) for sender in result["fused"]]


def test_rare_impostor_is_listed_first_and_scores_ignore_recording_length(gallery):
    genuine = simulate_devices("007", "friday", packet_count=600)
    impostor = simulate_devices("stranger", "friday", packet_count=2)
    long_result = rfzoo.identify(gallery, mix_without_labels(impostor, genuine))
    assert summarize_senders(long_result) == [("unknown", None, 2), ("known", "007", 600)]
    assert long_result["counts"]["unknown"] == 2
    assert sum(long_result["counts"].values()) == 602

    short_result = rfzoo.identify(gallery, mix_without_labels(impostor, genuine.take(slice(3))))
    long_scores = [packet["score"] for packet in long_result["packets"][:5]]
    short_scores = [packet["score"] for packet in short_result["packets"]]
    assert long_scores == pytest.approx(short_scores, abs=1e-3)


def test_impostor_with_a_copied_cfo_is_a_separate_sender(gallery):
    def estimate_cfo(data):
        return rfzoo.identify(gallery, data)["packets"][0]["cfo_hz"]

    genuine = simulate_devices("1-10", "friday", packet_count=30)
    impostor = simulate_devices("stranger", "friday", packet_count=30)
    impostor = shift_carrier(impostor, estimate_cfo(genuine) - estimate_cfo(impostor))
    result = rfzoo.identify(gallery, mix_without_labels(genuine, impostor))
    assert summarize_senders(result) == [("unknown", None, 30), ("known", "1-10", 30)]


def test_receiver_drift_is_compensated_only_with_several_devices(gallery):
    def identify_with_drift(names):
        data = mix_without_labels(simulate_devices(names, "friday"), shift_hz=10e3)
        return rfzoo.identify(gallery, data)

    several = identify_with_drift(ENROLLED_DEVICES)
    assert several["counts"]["known"] > 54
    assert get_codes(several["notes"]) == ["receiver_drift_compensated"]
    compensated_score = next(
        sender["score"] for sender in several["fused"] if sender["verdict"] == "007"
    )
    single = identify_with_drift("007")
    assert single["notes"] == []
    assert single["fused"][0]["score"] < compensated_score - 5


def test_other_receiver_is_inconclusive_until_calibration(gallery):
    other_name = simulate_devices(ENROLLED_DEVICES, "friday", "roof", packet_count=8)
    same_name = simulate_devices(ENROLLED_DEVICES, "friday", packet_count=8)
    other_oscillator = mix_without_labels(same_name, shift_hz=40e3)
    for data, code in ((other_name, "unknown_receiver"), (other_oscillator, "receiver_changed")):
        result = rfzoo.identify(gallery, data)
        decisions = {(packet["verdict"], packet["reason"]) for packet in result["packets"]}
        assert decisions == {(None, "unknown receiver")}
        assert get_codes(result["notes"]) == [code]
    calibrated = rfzoo.calibrate(gallery, other_name)
    assert rfzoo.identify(calibrated, other_name)["counts"]["known"] > 20


def test_lone_device_on_an_unnamed_receiver_is_inconclusive(gallery):
    def load_unnamed(data):
        return mix_without_labels(set_constant_labels(data, receiver="unlabelled"))

    shifted = shift_carrier(simulate_devices("007", "friday"), 200e3)
    result = rfzoo.identify(gallery, load_unnamed(shifted))
    assert [sender["reason"] for sender in result["fused"]] == ["unknown receiver"]
    assert "receiver_unverified" in get_codes(result["notes"])
    # The receiver's name, or an enrolled device at its own CFO, rules out another receiver.
    assert summarize_senders(rfzoo.identify(gallery, shifted)) == [("unknown", None, 20)]
    mixture = mix_without_labels(shifted, simulate_devices("1-10", "friday"))
    result = rfzoo.identify(gallery, load_unnamed(mixture))
    assert summarize_senders(result) == [("unknown", None, 20), ("known", "1-10", 20)]


def test_device_in_an_unstated_band_is_inconclusive_and_other_cfos_are_unknown(gallery):
    data = simulate_devices("007", "friday", frequency=5.5e9)
    data = set_constant_labels(data, receiver="unlabelled")
    result = rfzoo.identify(gallery, data)
    assert [sender["reason"] for sender in result["fused"]] == ["unknown band"]
    assert get_codes(result["notes"]) == ["band_unverified"]
    # No enrolled oscillator, which is within 100 kHz at 2.4 GHz, has this CFO in any band.
    shift_hz = 400e3 - result["packets"][0]["cfo_hz"]
    assert rfzoo.identify(gallery, shift_carrier(data, shift_hz))["counts"]["unknown"] == 20


def test_low_snr_packets_are_inconclusive_alone_and_known_when_fused(embedding):
    gallery = rfzoo.enroll(simulate_devices("1-10"), embedding, false_accept_rate=0.01)
    data = simulate_devices("1-10", "friday", packet_count=100)
    noise = np.random.default_rng(0).standard_normal(data.iq.shape, "f") * data.iq.std() / 2
    result = rfzoo.identify(gallery, replace(data, iq=data.iq + noise))
    assert sum(packet["reason"] == "too weak" for packet in result["packets"]) > 10
    assert summarize_senders(result)[-1] == ("known", "1-10", 100)


@pytest.mark.parametrize("model_type", ["gallery", "classifier"])
def test_unusable_packets_keep_their_index_and_get_no_name(model_type, cli, gallery, tmp_path):
    data = simulate_devices("007", "friday", packet_count=4)
    data.iq[1] = np.nan
    data.iq[2] = np.random.default_rng(0).normal(0.02, 0.01, (256, 2))
    save_npz(data, tmp_path / "data.npz")
    model = gallery if model_type == "gallery" else rfzoo.load("drift_simulated")
    save_model(model, tmp_path / "model.keras")
    result = cli("identify", tmp_path / "model.keras", tmp_path / "data.npz", "--json")
    outcomes = [packet["outcome"] for packet in json.loads(result.stdout)["packets"]]
    assert outcomes == ["known", "no usable packet", "no usable packet", "known"]


def test_identify_rejects_an_embedding_without_devices(embedding):
    with raises_user_error("embedding_has_no_devices"):
        rfzoo.identify(embedding, simulate_devices("007"))


def test_command_line_enrolls_and_identifies_recordings(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    physics = Physics(offset_range_hz=(-100e3, 100e3), snr_db=28, snr_spread_db=0)

    def write_recording(path, names, day):
        recording = simulate_recording(
            names, day=day, seconds=0.03, sample_rate=20e6, physics=physics, seed=4
        )
        recording.samples.tofile(path)
        return recording

    def run_command(command):
        return cli(*command.split(), "--datatype", "cf32_le", "--sample-rate", "20M")

    write_recording("lamp.bin", "=lamp", "monday")
    mixed = write_recording("mixed.bin", "=lamp,stranger", "friday")
    is_impostor = mixed.transmitter == "stranger"
    result = run_command("enroll mixed.bin --label x --out home.keras")
    assert (result.returncode, result.error.code) == (2, "multiple_transmitters")
    result = run_command("enroll lamp.bin --label =lamp --out home.keras")
    assert "Estimated false accepts" in result.stdout

    result = run_command(
        "identify home.keras mixed.bin --alarm --plot v.png --annotate v.sigmf-meta"
    )
    assert result.returncode == 1
    assert "multiple_transmitters" not in get_codes(result.notes)
    counts_line, _, _, _, unknown_line, known_line = result.stdout.splitlines()
    assert counts_line.startswith(f"30 packets: {is_impostor.sum()} unknown, ")
    first_seconds, last_seconds = mixed.start[is_impostor][[0, -1]] / 20e6
    assert "(unknown)" in unknown_line
    assert f"{first_seconds:.3f} to {last_seconds:.3f}" in unknown_line
    assert "=lamp" in known_line
    assert run_command("identify home.keras lamp.bin --alarm").returncode == 0

    annotated = sigmf.fromfile("v.sigmf-meta")
    annotated.validate()
    starts = [annotation["core:sample_start"] for annotation in annotated.get_annotations()]
    np.testing.assert_allclose(starts, mixed.start, atol=4)
    labels = [annotation.get("core:label") for annotation in annotated.get_annotations()]
    assert labels == np.where(is_impostor, None, "=lamp").tolist()
    result = run_command("identify home.keras v.sigmf-meta --annotate v.sigmf-meta --overwrite")
    assert (result.returncode, result.error.code) == (2, "output_is_input")

    csv_text = run_command("identify home.keras mixed.bin --csv").stdout
    assert {row["verdict"] for row in csv.DictReader(io.StringIO(csv_text))} == {"'=lamp", ""}

    np.random.default_rng(0).normal(0, 0.01, 40_000).astype("f").tofile("noise.bin")
    result = run_command("identify home.keras noise.bin --alarm --plot noise.svg")
    assert "no usable packet" in result.stdout
    assert "no_packets_found" in get_codes(result.notes)
