"""Enrollment and verdicts from recordings: addresses, states, clipping and borrowed CFOs."""

from dataclasses import replace

import numpy as np
import pytest

import rfzoo
from rfzoo import wifi
from rfzoo.data.simulator import draw_home, simulate_traffic
from rfzoo.recognition.address_labels import load_frames
from rfzoo.recognition.enrollment import read_gallery_metadata
from rfzoo.recognition.gallery import get_enrolled_addresses, is_access_point
from rfzoo.saving import get_model_card
from tests.assertions import raises_user_error
from tests.recognition.helpers import get_device, shift_carrier
from tests.wifi.simulated_link import ADDRESS, simulate_link

ENROLLED_NAMES = ("ap", "laptop", "phone", "tv")
OTHER_ADDRESS = "00:1a:2b:3c:4d:99"


def write_recording(path, frames, full_scale=np.inf, frame_type="data"):
    """Write one frame per `(address, leakage, amplitude)` at one CFO, clipped at `full_scale`."""
    rng = np.random.default_rng(0)
    parts = []
    for address, leakage, amplitude in frames:
        waveform = wifi.encode_frame(wifi.mac_frame(frame_type, address, body=rng.bytes(40)), 12)
        samples, _ = simulate_link(waveform, rng, snr_db=30, leakage=leakage)
        parts.append(amplitude * samples)
    components = np.concatenate(parts).astype(np.complex64).view(np.float32)
    components.clip(-full_scale, full_scale).astype(np.float32).tofile(path)
    return path


def record_home(day, names):
    stations = draw_home(day, seed=2)
    traffic = simulate_traffic(
        [replace(stations[name], frames_per_second=600) for name in names], 0.04
    )
    return load_frames(traffic, None)


@pytest.fixture(scope="module")
def home_gallery(embedding):
    addresses = {name: draw_home(seed=2)[name].addresses for name in ENROLLED_NAMES}
    frames = record_home("day0", [*ENROLLED_NAMES, "camera"])
    return rfzoo.enroll(frames, embedding, addresses=addresses)


def test_unlisted_sender_is_overheard_until_it_is_enrolled(home_gallery):
    (address,) = draw_home(seed=2)["camera"].addresses
    assert list(read_gallery_metadata(home_gallery).overheard) == [address]
    grown = rfzoo.enroll(record_home("day1", ["camera"]), home_gallery, by_address=True)
    assert read_gallery_metadata(grown).overheard == {}


def test_replacing_a_device_keeps_its_addresses(home_gallery):
    data = rfzoo.data.load(record_home("day1", ["ap"]), label="ap")
    replaced = rfzoo.enroll(data, home_gallery, replace_devices=True)
    expected_addresses = get_enrolled_addresses(get_model_card(home_gallery))
    assert get_enrolled_addresses(get_model_card(replaced)) == expected_addresses
    assert [is_access_point(get_device(replaced, name)) for name in ("ap", "tv")] == [True, False]


def test_access_point_that_is_enrolled_by_label_is_found_by_its_beacons(embedding, tmp_path):
    for name, frame_type in (("router", "beacon"), ("camera", "data")):
        (tmp_path / name).mkdir()
        frames = [(ADDRESS, 0.04 if name == "router" else -0.04, 1)] * 8
        write_recording(tmp_path / name / "frames.cf32", frames, frame_type=frame_type)
    gallery = rfzoo.enroll(tmp_path, embedding, sample_rate=20e6)
    assert is_access_point(get_device(gallery, "router"))
    assert not is_access_point(get_device(gallery, "camera"))
    assert get_enrolled_addresses(get_model_card(gallery)) == {}


def test_clients_at_the_access_point_cfo_are_neither_it_nor_unknown(home_gallery):
    frames = record_home("day1", ENROLLED_NAMES[1:])
    frames = frames.take(frames.extras["address"] != "")
    shifts_hz = get_device(home_gallery, "ap").templates[0].cfo_hz - frames.extras["frame_cfo_hz"]
    packets = rfzoo.identify(home_gallery, shift_carrier(frames, shifts_hz[:, None]))["packets"]
    assert not any(packet["verdict"] == "ap" for packet in packets)
    assert np.mean([packet["outcome"] == "unknown" for packet in packets]) < 0.1


def test_calibration_finds_the_devices_of_a_recording_by_address(home_gallery):
    frames = shift_carrier(record_home("day1", ["tv", "phone", "speaker"]), 24370)
    provenance = get_model_card(rfzoo.calibrate(home_gallery, frames)).provenance_fields
    assert provenance["calibration_ppm"] == pytest.approx(-10, abs=1)


@pytest.mark.parametrize("other_leakage", [-0.037, 0.03])
def test_two_leakage_states_under_one_address_are_one_device(other_leakage, embedding, tmp_path):
    leakages = [-0.056] * 4 + [other_leakage] * 3 + [-0.056] * 4
    path = write_recording(tmp_path / "card.cf32", [(ADDRESS, each, 1) for each in leakages])
    gallery = rfzoo.enroll(path, embedding, by_address=True, sample_rate="20M")
    device = get_device(gallery, ADDRESS)
    assert [template.packet_count for template in device.templates] == [8, 3]
    assert device.excluded_packet_count == 0
    result = rfzoo.identify(gallery, path, sample_rate="20M")
    assert [(each["verdict"], each["packets"]) for each in result["fused"]] == [(ADDRESS, 11)]


def test_two_levels_are_one_radio_only_under_one_address(embedding, tmp_path):
    def enroll_levels(weak_address):
        frames = [(ADDRESS, 0.04, 1), (weak_address, 0.04, 0.1)] * 8
        path = write_recording(tmp_path / "card.cf32", frames)
        return rfzoo.enroll(path, embedding, label="card", sample_rate=20e6)

    assert get_device(enroll_levels(ADDRESS), "card").packet_count == 16
    with raises_user_error("multiple_transmitters", label="card"):
        enroll_levels(OTHER_ADDRESS)


def test_clipped_packets_are_never_evidence_of_another_transmitter(embedding, tmp_path):
    frames = [(ADDRESS, 0.04, 0.1), (ADDRESS, 0.04, 10)] * 10
    path = write_recording(tmp_path / "clipped.cf32", frames, full_scale=1)
    data = rfzoo.data.load(path, label="card", sample_rate=20e6)
    gallery = rfzoo.enroll(data, embedding)
    device = get_device(gallery, "card")
    assert (device.packet_count, device.excluded_packet_count) == (10, 10)
    assert device.true_accept_rate <= 0.5
    result = rfzoo.identify(gallery, data)
    assert [packet["verdict"] for packet in result["packets"][::2]] == ["card"] * 10
    # A clipped packet may still match its device, but it is never unknown.
    for entries in (result["packets"], result["fused"]):
        outcomes = {(each["verdict"], each["reason"]) for each in entries}
        assert outcomes == {("card", None), (None, "clipped")}


def test_real_access_point_is_not_unknown_when_clipped(shared, embedding, tmp_path):
    options = {"datatype": "ci16_le", "sample_rate": 20e6}
    directory = shared / "captures/wifi"
    gallery = rfzoo.enroll(directory / "cable_dot11a_6mbps.dat", embedding, label="ap", **options)
    components = np.fromfile(directory / "cable_dot11n_19.5mbps.dat", "<i2")
    limit = np.abs(components).max() // 12
    components.clip(-limit, limit).tofile(tmp_path / "clipped.dat")
    result = rfzoo.identify(gallery, tmp_path / "clipped.dat", **options)
    assert result["counts"]["unknown"] == 0
    assert {sender["reason"] for sender in result["fused"]} <= {"clipped", None}
