import json

import pytest

from marc_engine.bench import __main__ as bench
from marc_engine.bench import specialists as comparison
from marc_engine.specialists import shapes
from tests import stored
from tests.specialists.making import chest, heartbeats, paper, save_image, save_table, save_wfdb
from tests.specialists.networks import tiny_shape

STORED = stored.STORED / "specialists/1/ecg"


def test_a_bad_file_is_named_and_the_others_are_read(marc, tmp_path):
    good, cut = (save_wfdb(tmp_path / name, heartbeats(t_wave=-0.4)) for name in ("good", "cut"))
    cut.with_suffix(".dat").write_bytes(b"\0" * 1000)
    xray, page = save_image(tmp_path / "x.png", chest()), save_image(tmp_path / "page.png", paper())
    files = [cut, *[good] * 33, xray, page]
    status, out, err = marc("read", STORED, *files, "--json")
    lines = list(map(json.loads, out.splitlines()))
    assert status == 1 and [line["file"] for line in lines] == list(map(str, files))
    assert {line["text"] for line in lines[1:34]} == {"inverted t waves."}
    for line in (lines[0], *lines[34:]):
        assert line["text"] is line["confidence"] is None and f"error: {line['file']}: " in err
    assert "a printout, but this specialist knows only signals" in lines[35]["error"]


def test_a_specialist_trained_on_printouts_reads_them_and_no_signal(marc, tmp_path, tiny_sizes):
    pages = [save_image(tmp_path / f"{n}.png", paper()) for n in range(3)]
    table = save_table(tmp_path / "t.csv", "patient file report", [[page, page, "Normal."] for page in pages])
    flags = ["--out", tmp_path / "out", "--size", "small", "--epochs", 1, "--scorer", "none"]
    assert marc("train", "ecg", table, *flags)[0] == 0
    _, out, err = marc("read", tmp_path / "out", pages[0], save_wfdb(tmp_path / "r", heartbeats()))
    assert out.startswith(f"{pages[0]}: ") and "r.hea: a signal, but" in err


def test_training_prints_its_scores_and_reading_repeats_its_doubts(marc, tmp_path, tiny_sizes):
    names = [save_image(tmp_path / f"{n}.png", chest(n)).name for n in range(8)]
    (tmp_path / "t.csv").write_text(
        "Patient;File;Report\n" + "".join(f"{n};{n};Clear lungs.\n" for n in names)
    )
    assert marc("train", "cxr", tmp_path / "t.csv", "--check")[:2] == (
        0,
        "8 studies: 5 train, 1 validation, 2 test\n",
    )
    flags = ["--out", tmp_path / "out", "--size", "small", "--epochs", 1, "--scorer", "none"]
    status, out, err = marc("train", "cxr", tmp_path / "t.csv", *flags)
    assert status == 0 and "did NOT beat" in out and "Shuffled inputs" in out and "epoch 1/1: loss" in err
    status, out, _ = marc("read", tmp_path / "out", f"{tmp_path / names[0]}+{tmp_path / names[1]}")
    assert status == 0 and "did not beat a constant report" in out and "stands for both" not in out
    status, out, _ = marc(
        "read", tmp_path / "out", tmp_path / "t.csv", "--score", "--scorer", "none", "--json"
    )
    assert status == 0 and json.loads(out)["studies"] == 2


@pytest.mark.parametrize("readable", [0, 1])
def test_a_check_refuses_the_data_that_training_would(marc, tmp_path, readable):
    for number in range(readable):
        save_image(tmp_path / f"{number}.png", chest())
    rows = [[f"p{n}", f"{n}.png", "Clear."] for n in range(8)]
    table = save_table(tmp_path / "t.csv", "patient file report", rows)
    status, out, err = marc("train", "cxr", table, "--check")
    assert status == 1 and f"{8 - readable} skipped" in out and "no usable study" in err
    assert marc("train", "cxr", table, "--out", tmp_path / "out")[2].splitlines()[-1] == err.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train eeg t.csv --out o", "the specialists that train are ecg, cxr, echo"),
        ("train ecg t.csv --out o", "t.csv: cannot be read"),
        ("train ecg . --out o", "has no ptbxl_database.csv"),
        ("train ecg synthetic --out o", "only echo has synthetic data"),
        ("train ecg t.csv", "--out"),
        ("train ecg t.csv --out o --size huge", "paper, small"),
        ("train ecg t.csv --out o --epochs 0", "at least 1"),
        ("read . a.png", "holds no trained specialist"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(marc, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    status, out, err = marc(*arguments.split())
    assert (status, out, err.count("\n")) == (1, "", 1) and cause in err and not list(tmp_path.iterdir())


def test_the_benchmark_times_every_implementation_and_times_reading(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(shapes.ARCHITECTURES, ("echo", "paper"), tiny_shape("echo", max_length=60))
    monkeypatch.setattr(comparison, "ROUNDS", {1: 1, 2: 1})
    monkeypatch.setattr(comparison, "PLAIN_EXAMINATIONS", 1)
    monkeypatch.setattr(comparison.torch, "compile", lambda function, **_: function)  # It would take minutes.
    bench.main(["--specialists", "echo", "--dtype", "float32", "--json"])
    races = json.loads(capsys.readouterr().out)["races"]
    assert [list(race["milliseconds"]) for race in races] == [
        ["fused", "eager", "compiled"],
        ["fused", "eager", "compiled", "plain"],
    ]
    bench.main(["--read", str(STORED), *[str(save_wfdb(tmp_path / "r", heartbeats(t_wave=-0.4)))] * 3])
    assert capsys.readouterr().out.startswith("3 files, 15 tokens")
