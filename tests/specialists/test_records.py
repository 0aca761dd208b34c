"""A WFDB header and its signal file belong together."""

import re
import shutil

import numpy as np
import pytest
import scipy.io

from marc_engine.specialists.inputs import signals
from tests.specialists.making import heartbeats, save_wfdb
from tests.specialists.test_inputs import model_input, refused

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def challenge_record(folder, first_line, microvolts, checksums=None):
    """As the 2020 Challenge has them: MATLAB's format, and signed checksums."""
    scipy.io.savemat(folder / "A0001.mat", {"val": microvolts.T}, format="4")
    sums = microvolts.sum(axis=0, dtype=np.int16) if checksums is None else checksums
    lines = [
        f"A0001.mat 16+24 1000/mV 16 0 {first} {total} 0 {lead}"
        for first, total, lead in zip(microvolts[0], sums, signals.LEADS, strict=True)
    ]
    (folder / "A0001.hea").write_text("\n".join([first_line, *lines, "#Age: 74", "#Dx: 59118001", ""]))
    return folder / "A0001.hea"


@pytest.mark.parametrize(
    "first_line",
    [
        "A0001.mat 12 100 1000 05-Feb-2020 11:39:16",
        "A0001 12 100 1000 05-Feb-2020 11:39:16",
        "# From v1.0 of the set\r\n\r\nA0001.v2.dat\t12 100 1000\r",
        "\ufeffA0001.mat 12 100 1000",
        "\ufeffA0001 12 100 1000",
    ],
)
def test_a_challenge_header_is_read_and_left_as_it_is(tmp_path, first_line):
    header, plain = (
        challenge_record(tmp_path, first_line, heartbeats()),
        save_wfdb(tmp_path / "r", heartbeats()),
    )
    before = header.read_bytes()
    for file in (header, header.with_suffix(".mat")):
        assert np.array_equal(model_input("ecg", file), model_input("ecg", plain))
    assert header.read_bytes() == before
    scipy.io.savemat(tmp_path / "A0001.mat", {"val": heartbeats(t_wave=-0.3).T}, format="4")
    refused("ecg", header, "A0001.mat fails its header's checksum")


@pytest.mark.parametrize("seconds", [10, 30])
@pytest.mark.parametrize("seed", range(3))
def test_one_changed_sample_anywhere_fails_the_checksum(tmp_path, monkeypatch, seconds, seed):
    monkeypatch.setattr(signals, "_FRAMES_AT_ONCE", 700)
    samples, rng = heartbeats(seconds=seconds), np.random.default_rng(seed)
    header = save_wfdb(tmp_path / "r", samples)
    assert model_input("ecg", header).any()
    samples[rng.integers(len(samples)), lead := rng.integers(12)] += 1
    samples.tofile(tmp_path / "r.dat")
    refused("ecg", header, f"checksum for {signals.LEADS[lead]}: .*another record's")


def test_a_header_with_no_checksums_or_a_skewed_lead_is_read(tmp_path):
    assert model_input("ecg", challenge_record(tmp_path, "A0001 12 100 1000", heartbeats(), [0] * 12)).any()
    header = save_wfdb(tmp_path / "r", heartbeats(seconds=11))
    header.write_text(re.sub(r"r\.dat 16 ", "r.dat 16:2 ", header.read_text(), count=1))
    assert model_input("ecg", header).any()


def test_a_renamed_record_does_not_load_the_signal_under_its_old_name(tmp_path):
    old = save_wfdb(tmp_path / "old", heartbeats())
    heartbeats(t_wave=-0.3).tofile(tmp_path / "new.dat")
    shutil.copy(old, tmp_path / "new.hea")
    for name in ("new.hea", "new.dat"):
        refused("ecg", tmp_path / name, "names the signal file old.dat, not new.dat")


def test_real_records_pass_their_checksums(shared_data):
    headers = sorted((shared_data / "ptbxl").glob("records*/*/*.hea"))[::10]
    assert len(headers) == 52 and all(signals.read_wfdb(each).recorded_seconds == 10 for each in headers)
