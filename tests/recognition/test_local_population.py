"""Thresholds from the user's own transmitters, on populations unlike the simulated cohort."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize

import rfzoo
from rfzoo.data import Snapshots, save_npz
from rfzoo.data.simulator import HOME, simulate
from rfzoo.data.tables import set_constant_labels
from rfzoo.dsp import preamble
from rfzoo.dsp.stf_restoration import restore_stf_start
from rfzoo.recognition.enrollment import read_gallery_metadata
from rfzoo.recognition.thresholds import allocate_budget
from tests.assertions import find_note, raises_user_error
from tests.recognition.helpers import get_device, identify_names, simulate_devices


def generate_ideal_cards(leakages, cfos_hz, packet_count, seed, prefix="card"):
    """Generate transmitters with no shape: the ideal preamble, a leakage, a CFO and white noise."""
    rng = np.random.default_rng(seed)
    names = np.repeat([f"{prefix}{index}" for index in range(len(leakages))], packet_count)
    signal = preamble.generate_preamble(25e6)[:256] * preamble.UNIT_POWER_GAIN
    signal = signal + np.repeat(leakages, packet_count)[:, None]
    cfos_hz = np.repeat(cfos_hz, packet_count) + rng.normal(0, 400, len(names))
    signal = signal * np.exp(2j * np.pi * cfos_hz[:, None] * np.arange(256) / 25e6)
    return Snapshots.from_arrays(signal + rng.normal(0, 0.05, (*signal.shape, 2)) @ [1, 1j], names)


def test_bound_holds_for_cards_that_differ_only_in_leakage_and_cfo(embedding):
    rng = np.random.default_rng(0)
    leakages = rng.normal(0, 0.04, (1020, 2)) @ [1, 1j]
    cfos_hz = rng.uniform(-28e3, -4e3, 1020)
    gallery = rfzoo.enroll(generate_ideal_cards(leakages[:20], cfos_hz[:20], 20, 1), embedding)
    genuine = generate_ideal_cards(leakages[:20], cfos_hz[:20], 5, 2)
    result = rfzoo.identify(gallery, genuine)
    names = np.array([packet["verdict"] for packet in result["packets"]])
    assert np.mean(names == np.asarray(genuine.transmitter)) > 0.6
    supports = [packet["support"] for packet in result["packets"] if packet["verdict"]]
    assert not any("shape" in support for support in supports)
    assert np.mean([support == ["cfo", "leakage"] for support in supports]) > 0.8

    impostors = generate_ideal_cards(leakages[20:], cfos_hz[20:], 1, 3, "impostor")
    # The bound, plus two standard errors for 1,000 impostors.
    assert rfzoo.identify(gallery, impostors)["counts"]["known"] / 1000 < 0.05 + 0.014


def test_bound_holds_for_one_device_when_no_packet_has_its_turn_on_transient(embedding):
    def simulate_restored(transmitters, day, packet_count):
        data = simulate(transmitters, 1, day, packet_count, seed=2, progress=False)
        signal = restore_stf_start(data.signal[:, 40:], 40, data.sample_rate)
        return Snapshots.from_arrays(signal, np.asarray(data.transmitter))

    gallery = rfzoo.enroll(simulate_restored(["tx0"], "day0", 20), embedding)
    assert rfzoo.identify(gallery, simulate_restored(["tx0"], "day1", 10))["counts"]["known"] >= 8
    impostors = simulate_restored([f"tx{number}" for number in range(100, 400)], "day1", 1)
    assert rfzoo.identify(gallery, impostors)["counts"]["known"] / 300 < 0.05


def test_bound_holds_for_clients_that_trim_their_cfo(embedding):
    options = {"physics": replace(HOME, offset_range_hz=(-2e3, 2e3)), "progress": False}
    rates = []
    for seed in (300, 301):
        gallery = rfzoo.enroll(simulate(6, 1, "monday", 20, seed=seed, **options), embedding)
        names = [f"impostor{index}" for index in range(100)]
        result = rfzoo.identify(gallery, simulate(names, 1, "friday", 2, seed=seed, **options))
        rates.append(result["counts"]["known"] / 200)
        assert read_gallery_metadata(gallery).leave_one_out_rate <= 0.05
    # The bound, plus two standard errors for 200 impostors.
    assert np.mean(rates) < 0.05 + 0.03


def test_lone_device_without_leakage_needs_a_transmitter_that_differs(cli, tmp_path):
    def generate_phone(seed):
        return generate_ideal_cards([0], [11e3], 30, seed, "phone")

    save_npz(generate_phone(0), tmp_path / "phone.npz")
    gallery_path = tmp_path / "lone.keras"
    result = cli("enroll", tmp_path / "phone.npz", "--out", gallery_path)
    assert find_note(result.notes, "devices_not_distinctive").values == {"devices": "phone0"}
    packets = rfzoo.identify(gallery_path, generate_phone(1))["packets"]
    assert {(each["outcome"], each["reason"]) for each in packets} == {
        ("inconclusive", "not distinctive")
    }

    cohort_path = tmp_path / "cohort.npz"
    save_npz(generate_ideal_cards([0] * 3, [-40e3, -15e3, 45e3], 10, 2, "other"), cohort_path)
    arguments = ("enroll", "--model", gallery_path, "--cohort", cohort_path, "--overwrite", "--out")
    assert cli(*arguments, cohort_path).error.code == "output_is_input"
    assert cli(*arguments, gallery_path).returncode == 0
    assert np.mean(identify_names(gallery_path, generate_phone(1)) == "phone0") > 0.8


def test_cohort_that_shares_a_fingerprint_prevents_acceptance(embedding):
    device = generate_ideal_cards([0.05], [11e3], 30, 0)
    clones = generate_ideal_cards([0.05] * 8, [11e3] * 8, 10, 1, "clone")
    more_clones = generate_ideal_cards([0.05] * 10, [11e3] * 10, 10, 2, "clone")
    gallery = rfzoo.enroll(device, embedding)
    assert rfzoo.identify(gallery, more_clones)["counts"]["known"] > 80
    counts = rfzoo.identify(rfzoo.enroll(None, gallery, cohort=clones), more_clones)["counts"]
    assert counts["known"] <= 10
    assert counts["unknown"] == 0


def test_cohort_is_clustered_if_unlabelled_and_never_holds_an_enrolled_name(gallery):
    others = simulate_devices("a,b", "friday")
    updated = rfzoo.enroll(
        None, gallery, cohort=set_constant_labels(others, transmitter="unlabelled")
    )
    assert len(read_gallery_metadata(updated).cohort) == 2
    updated = rfzoo.enroll(simulate_devices("a"), rfzoo.enroll(None, gallery, cohort=others))
    assert list(read_gallery_metadata(updated).cohort) == ["b"]
    assert get_device(updated, "a").is_distinctive
    with raises_user_error("empty_cohort"):
        rfzoo.enroll(None, gallery, cohort=simulate_devices("007", "friday"))


def test_cohort_alone_needs_a_gallery(embedding):
    with raises_user_error("nothing_to_enroll"):
        rfzoo.enroll(None, embedding, cohort=simulate_devices("a"))


def test_budget_allocation_is_feasible_and_near_the_linear_programming_optimum():
    rng = np.random.default_rng(0)
    levels = np.linspace(1, 0, 200)
    utilities = np.log(0.3 + levels ** rng.uniform(0.1, 0.6, (6, 1)))
    costs = rng.uniform(0, 2, (6, 3, 1)) * levels
    options = allocate_budget(utilities, costs)
    assert costs[np.arange(6), :, options].sum(axis=0).max() <= 1
    optimum = optimize.linprog(
        -utilities.ravel(),
        A_ub=np.hstack(costs),
        b_ub=np.ones(3),
        A_eq=np.repeat(np.eye(6), 200, axis=1),
        b_eq=np.ones(6),
    )
    assert utilities[np.arange(6), options].sum() == pytest.approx(-optimum.fun, abs=0.03)


def test_real_phone_is_inconclusive_against_the_other_one(shared, embedding):
    phones = rfzoo.data.load(shared / "captures/phones/phones.npz")
    for name, other_name in (phones.transmitter.names, phones.transmitter.names[::-1]):
        gallery = rfzoo.enroll(phones.select(name), embedding)
        counts = rfzoo.identify(gallery, phones.select(other_name))["counts"]
        assert counts["known"] == 0
        assert counts["inconclusive"] > 400
