"""Each file format's metadata, options, notes and errors."""

import hashlib
import tarfile

import numpy as np
import pytest
import sigmf
from scipy import io
from scipy.io import wavfile

from rfzoo import data
from rfzoo.data.extraction.user_files import open_sample_stream
from rfzoo.recordings.options import ReadOptions
from tests.assertions import find_note, raises_user_error
from tests.synthetic_recordings import (
    generate_three_packets,
    write_hdf5,
    write_matlab_73,
    write_sigmf,
)

PACKET_STARTS = [300, 1500, 2900]
RATE_OPTION = {"sample_rate": 20e6}
DTYPES_BY_DATATYPE = {"ci8": "i1", "cu8": "u1"} | {
    f"c{type_code[0]}{8 * int(type_code[1])}_{suffix}": byte_order + type_code
    for type_code in ("f4", "f8", "i2", "i4", "u2", "u4")
    for suffix, byte_order in (("le", "<"), ("be", ">"))
}


def convert_to_pairs(samples, dtype):
    """Return `(n, 2)` I/Q of `dtype`, with integers at full scale."""
    dtype = np.dtype(dtype)
    values = samples.view(np.float32).reshape(-1, 2).astype(float)
    if dtype.kind == "u":
        values += 1
    if dtype.kind != "f":
        values *= 2.0 ** (8 * dtype.itemsize - 1)
    return values.astype(dtype)


def assert_same_packets(actual, expected):
    np.testing.assert_array_equal(actual.iq, expected.iq)
    np.testing.assert_array_equal(actual.extras["start"], expected.extras["start"])


@pytest.fixture(scope="module")
def samples():
    return generate_three_packets()


@pytest.fixture(scope="module")
def expected(samples, tmp_path_factory):
    """The snapshots of `samples`, read from a plain cf32 file."""
    path = tmp_path_factory.mktemp("reference") / "samples.cf32"
    samples.tofile(path)
    snapshots = data.load(path, **RATE_OPTION)
    np.testing.assert_allclose(snapshots.extras["start"], PACKET_STARTS, atol=1)
    return snapshots


@pytest.mark.parametrize("datatype", DTYPES_BY_DATATYPE)
def test_each_datatype_loads_from_sigmf_and_headerless_files(samples, expected, tmp_path, datatype):
    content = convert_to_pairs(samples, DTYPES_BY_DATATYPE[datatype]).tobytes()
    assert_same_packets(data.load(write_sigmf(tmp_path / "a", content, datatype)), expected)
    (tmp_path / "a.dat").write_bytes(content)
    assert_same_packets(data.load(tmp_path / "a.dat", datatype=datatype, **RATE_OPTION), expected)


@pytest.mark.parametrize("name", ["a.sigmf", "a.sigmf.gz", "a.sigmf.xz", "a.sigmf.zip", "a"])
def test_files_written_by_the_sigmf_library_load(samples, expected, tmp_path, name):
    recording = sigmf.fromarray(samples)
    recording.sample_rate = 20e6
    recording.tofile(tmp_path / name)
    assert_same_packets(data.load(tmp_path / name), expected)


def test_archive_names_each_of_its_recordings(samples, tmp_path):
    with tarfile.open(tmp_path / "both.sigmf", "w") as archive:
        for name in "ab":
            write_sigmf(tmp_path / name / name, samples.tobytes())
            archive.add(tmp_path / name, name)
    recording_names = data.load(tmp_path / "both.sigmf").extras["recording"]
    assert recording_names.tolist() == ["both.sigmf/a/a"] * 3 + ["both.sigmf/b/b"] * 3


def test_recording_loads_from_each_array_format_and_shape(samples, expected, tmp_path):
    pairs = convert_to_pairs(samples, "f4")
    int16_pairs = convert_to_pairs(samples, "i2")
    arrays = [samples, samples[None], samples[:, None], pairs, pairs.T, int16_pairs]
    for index, array in enumerate(arrays):
        np.save(tmp_path / f"{index}.npy", array)
        np.savez_compressed(tmp_path / f"{index}.npz", iq=array, sample_rate=20e6)
        io.savemat(tmp_path / f"{index}.mat", {"capture": {"x": array, "Fs": 20e6}})
        write_matlab_73(tmp_path / f"{index}_73.mat", x=array, fs=20e6)
        write_hdf5(tmp_path / f"{index}.h5", {"sample_rate": 20e6}, samples=array)
        assert_same_packets(data.load(tmp_path / f"{index}.npy", **RATE_OPTION), expected)
        for suffix in (".npz", ".mat", "_73.mat", ".h5"):
            assert_same_packets(data.load(tmp_path / f"{index}{suffix}"), expected)


def test_recording_loads_from_split_planar_and_multichannel_arrays(samples, expected, tmp_path):
    write_hdf5(tmp_path / "split.h5", I=samples.real, Q=samples.imag, samp_rate=20e6)
    assert_same_packets(data.load(tmp_path / "split.h5"), expected)

    write_hdf5(tmp_path / "planar.h5", data=convert_to_pairs(samples, "f4").T.ravel())
    assert_same_packets(data.load(tmp_path / "planar.h5", layout="planar", **RATE_OPTION), expected)

    np.save(tmp_path / "channels.npy", np.stack([0 * samples, samples]))
    result = data.load(tmp_path / "channels.npy", layout="channel,length", channel=1, **RATE_OPTION)
    assert_same_packets(result, expected)


def test_text_loads_from_two_columns_one_column_or_one_row(samples, expected, tmp_path):
    pairs = convert_to_pairs(samples, "f8")
    np.savetxt(tmp_path / "columns.csv", pairs, delimiter=",", header="I,Q", comments="")
    np.savetxt(tmp_path / "column.txt", pairs.ravel())
    (tmp_path / "row.csv").write_text("".join(f"{value}, " for value in pairs.ravel()))
    for name in ("columns.csv", "column.txt", "row.csv"):
        result = data.load(tmp_path / name, **RATE_OPTION)
        assert_same_packets(result, expected)
        assert result.notes == expected.notes


def test_text_with_three_unnamed_sample_columns_is_rejected(samples, tmp_path):
    pairs = convert_to_pairs(samples, "f8")
    np.savetxt(tmp_path / "a.csv", np.c_[pairs[:, 0], pairs], delimiter=",")
    with raises_user_error("ambiguous_text_columns", column_count=3):
        data.load(tmp_path / "a.csv", **RATE_OPTION)


@pytest.mark.parametrize(
    "sample_rate",
    [20e6, 20_000_000, "20e6", "20M", "20 MHz", "20Msps", "20 MS/s", "2,00E+07", "20.000.000"],
)
def test_sample_rate_accepts_common_notations(samples, expected, tmp_path, sample_rate):
    samples.tofile(tmp_path / "a.cfile")
    assert_same_packets(data.load(tmp_path / "a.cfile", sample_rate=sample_rate), expected)


def test_multichannel_sigmf_needs_a_valid_channel(samples, expected, tmp_path):
    path = write_sigmf(tmp_path / "a", np.c_[0 * samples, samples].tobytes(), num_channels=2)
    assert_same_packets(data.load(path, channel=1), expected)
    for channel in (None, 2, -1):
        with raises_user_error("invalid_channel", channel_count=2, channel=channel):
            data.load(path, channel=channel)


@pytest.mark.parametrize("global_fields", [{}, {"dataset": "a.bin"}])
def test_header_bytes_on_several_segments_do_not_shift_samples(
    samples, expected, tmp_path, global_fields
):
    content = b"x" * 13 + samples.tobytes() + b"y" * 7 + samples.tobytes() + b"end"
    captures = [
        {"sample_start": 0, "header_bytes": 13},
        {"sample_start": len(samples), "header_bytes": 7},
    ]
    path = write_sigmf(
        tmp_path / "a", content, captures=captures, trailing_bytes=3, **global_fields
    )
    result = data.load(path)
    starts = expected.extras["start"]
    np.testing.assert_array_equal(result.iq, np.concatenate([expected.iq] * 2))
    assert result.extras["start"].tolist() == [*starts, *(starts + len(samples))]
    assert result.extras["recording"].tolist() == ["a#1"] * 3 + ["a#2"] * 3
    assert result.notes == ()


def test_packet_across_a_segment_boundary_is_dropped(samples, tmp_path):
    captures = [{"sample_start": 0}, {"sample_start": 1500 + 290}]
    result = data.load(write_sigmf(tmp_path / "a", samples.tobytes(), captures=captures))
    assert result.extras["start"].tolist() == [300, 2900]


@pytest.mark.parametrize("offset", [0, 10**6])
def test_shortest_annotation_labels_each_packet(samples, tmp_path, offset):
    annotations = [
        {"sample_start": offset, "sample_count": 2500, "label": "007"},
        {"sample_start": offset + 1490, "sample_count": 640, "label": "1-10"},
        {"sample_start": offset + 2900, "sample_count": 640, "comment": "not a label"},
    ]
    captures = [{"sample_start": offset}]
    path = write_sigmf(
        tmp_path / "a", samples.tobytes(), "cf32_le", captures, annotations, offset=offset
    )
    result = data.load(path)
    assert np.asarray(result.transmitter).tolist() == ["007", "1-10"]
    note = find_note(result.notes, "unlabelled_snapshots_dropped")
    assert note.values == {"dropped_count": 1, "snapshot_count": 3}
    assert len(data.load(path, keep_unlabelled=True)) == 3


def test_conflicting_annotations_are_rejected(samples, tmp_path):
    annotations = [{"sample_start": 0, "label": label} for label in "ab"]
    with raises_user_error("conflicting_annotations", label="a", other_label="b"):
        data.load(write_sigmf(tmp_path / "a", samples.tobytes(), annotations=annotations))


def test_simulated_origin_is_read_from_each_format(samples, tmp_path):
    metadata = {"origin": "simulated", **RATE_OPTION}
    write_sigmf(tmp_path / "a", samples.tobytes(), **{"rfzoo:origin": "simulated"})
    write_hdf5(tmp_path / "a.h5", metadata, iq=samples)
    write_matlab_73(tmp_path / "a73.mat", iq=samples, **metadata)
    io.savemat(tmp_path / "a.mat", {"iq": samples, **metadata})
    np.savez(tmp_path / "a.npz", iq=samples, **metadata)
    for name in ("a", "a.h5", "a73.mat", "a.mat", "a.npz"):
        assert data.load(tmp_path / name).origin == "simulated"
    samples.tofile(tmp_path / "real.cf32")
    assert data.load(tmp_path, **RATE_OPTION).origin == "simulated"


def test_trailing_bytes_are_ignored_with_a_note(samples, expected, tmp_path):
    path = tmp_path / "a.cf32"
    path.write_bytes(samples.tobytes() + b"abc")
    result = data.load(path, **RATE_OPTION)
    assert_same_packets(result, expected)
    assert find_note(result.notes, "trailing_bytes").values["byte_count"] == 3


@pytest.mark.parametrize(
    ("options", "code", "values"),
    [
        ({"datatype": "cf32_le"}, "missing_sample_rate", {}),
        ({"datatype": "cf23_le", **RATE_OPTION}, "unknown_name", {"suggestion": "cf32_le"}),
        ({"datatype": "rf32_le", **RATE_OPTION}, "real_valued_samples", {"datatype": "rf32_le"}),
        (
            {"datatype": "cf32", "sample_rate": "10M"},
            "sample_rate_below_bandwidth",
            {"bandwidth_mhz": 20},
        ),
        ({"datatype": "cf32", "sample_rate": "20"}, "invalid_sample_rate", {"value": "20"}),
        ({"datatype": "cf32", "sample_rate": "nan"}, "invalid_sample_rate", {"value": "nan"}),
        (
            {"datatype": "cf32", "equalized": True, "snapshot_length": 512, **RATE_OPTION},
            "invalid_equalized_form",
            {},
        ),
    ],
)
def test_headerless_file_with_missing_or_invalid_options_is_rejected(
    samples, tmp_path, options, code, values
):
    samples.tofile(tmp_path / "a.dat")
    with raises_user_error(code, **values):
        data.load(tmp_path / "a.dat", **options)


def test_missing_datatype_error_also_names_a_missing_sample_rate(samples, tmp_path):
    samples.tofile(tmp_path / "a.dat")
    with raises_user_error("missing_datatype") as caught:
        data.load(tmp_path / "a.dat")
    assert caught.match("`datatype`.*`sample_rate`")
    with raises_user_error("missing_datatype", rate_hint=""):
        data.load(tmp_path / "a.dat", **RATE_OPTION)


@pytest.mark.parametrize(
    ("metadata", "options", "code", "values"),
    [
        ({}, {"sample_rate": 25e6}, "conflicting_sample_rate", {"declared": "20 Msps"}),
        ({}, {"datatype": "ci8"}, "conflicting_datatype", {"declared": "cf32_le"}),
        ({"sample_rate": None}, {}, "missing_sample_rate", {}),
        ({"sha512": hashlib.sha512().hexdigest()}, {}, "sigmf_checksum_mismatch", {}),
        ({"num_channels": 0}, {}, "invalid_sigmf_metadata", {"key": "global/core:num_channels"}),
        (
            {"captures": [{"sample_start": 9}, {"sample_start": 0}]},
            {},
            "invalid_sigmf_metadata",
            {},
        ),
    ],
)
def test_inconsistent_sigmf_is_rejected(samples, tmp_path, metadata, options, code, values):
    path = write_sigmf(tmp_path / "a", samples.tobytes(), **metadata)
    with raises_user_error(code, **values):
        data.load(path, **options)


def test_sigmf_reads_no_file_outside_its_directory(samples, tmp_path):
    metadata_path = write_sigmf(tmp_path / "inner" / "a", samples.tobytes(), dataset="a.bin")
    dataset_path = metadata_path.with_name("a.bin")
    dataset_path.rename(tmp_path / "a.bin")
    with raises_user_error("missing_sigmf_file", path=dataset_path):
        data.load(metadata_path)
    metadata_path.write_text(metadata_path.read_text().replace("a.bin", "../a.bin"))
    with raises_user_error("sigmf_path_outside_directory", file_name="../a.bin"):
        data.load(metadata_path)


def test_snapshots_have_the_requested_rate_length_and_equalization(samples, tmp_path):
    path = write_sigmf(tmp_path / "a", samples.tobytes())
    result = data.load(path, snapshot_rate=20e6, snapshot_length=320, equalize_recordings=True)
    assert (result.length, result.sample_rate, result.equalized) == (320, 20e6, True)
    assert np.mean(np.abs(result.signal) ** 2) == pytest.approx(1, abs=0.1)
    assert len(data.load(path, snapshot_length=2000)) == 2


def test_each_segment_keeps_its_frequency(samples, tmp_path):
    captures = [
        {"sample_start": 0, "frequency": 2437e6},
        {"sample_start": 2500, "frequency": 5.18e9},
    ]
    path = write_sigmf(tmp_path / "a", samples, captures=captures)
    assert data.load(path).extras["frequency_hz"].tolist() == [2437e6, 2437e6, 5.18e9]
    with raises_user_error("conflicting_frequency", declared_mhz=5180, requested_mhz=2437):
        data.load(path, frequency=2437e6)
    with raises_user_error("invalid_frequency", value="2437"):
        data.load(path, frequency=2437)


@pytest.mark.parametrize(
    ("text", "code", "values"),
    [
        ("I,Q\nn/a,2\n3,4\n5,6\n", "invalid_text_line", {"line": 2}),
        ("I,Q\n1,2\n(3),4\n(5),6\n", "invalid_text_line", {"line": 3}),
        ("I,Q\n1,2 # fine\n#DIV/0!,4\n5,6\n7,8\n", "invalid_text_line", {"line": 3}),
        ("I,Q\n1,2\n3,\n5,6\n", "invalid_text_line", {"line": 3}),
        ("I,Q\n1,2\n3,4\nTotal,6\n", "invalid_text_line", {"line": 4}),
        ("I;Q\n1.234;-987\n12;3.456\n", "ambiguous_thousands_separator", {"example": "1.234"}),
    ],
)
def test_malformed_text_is_rejected_with_its_location(tmp_path, text, code, values):
    (tmp_path / "a.csv").write_text(text)
    with raises_user_error(code, **values):
        data.load(tmp_path / "a.csv", **RATE_OPTION)


def test_audio_is_not_read_as_samples(samples, tmp_path):
    wavfile.write(tmp_path / "a.wav", 48_000, samples.real)
    with raises_user_error("audio_wav_file", channel_count=1):
        data.load(tmp_path / "a.wav", **RATE_OPTION)


def test_npy_file_with_a_binary_extension_is_rejected(samples, tmp_path):
    with (tmp_path / "a.cf32").open("wb") as file:
        np.save(file, samples)
    with raises_user_error("wrong_file_extension", extension=".npy"):
        data.load(tmp_path / "a.cf32", **RATE_OPTION)


def test_label_file_streams_its_non_empty_files_in_order(samples, tmp_path, monkeypatch):
    monkeypatch.setattr("rfzoo.recordings.stream_reader.IDLE_TIMEOUT_SECONDS", 0)
    samples[:1000].tofile(tmp_path / "b.cf32")
    (tmp_path / "empty.cf32").touch()
    samples[1000:].tofile(tmp_path / "a.cf32")
    (tmp_path / "labels.csv").write_text("file,transmitter\nb.cf32,x\nempty.cf32,x\na.cf32,y\n")
    chunks = list(open_sample_stream(tmp_path / "labels.csv", ReadOptions(**RATE_OPTION)))
    assert [chunk.name for chunk in chunks] == ["b.cf32", "a.cf32"]
    np.testing.assert_array_equal(np.concatenate([chunk[:] for chunk in chunks]), samples)
