"""Files as hospitals have them."""

import io
import re

import numpy as np
import pydicom
import pytest
import scipy.io
from PIL import Image

from marc_engine.errors import InputError
from marc_engine.specialists import Examination, picture
from marc_engine.specialists.datasets.simulated_ecg import STATEMENTS, simulate
from marc_engine.specialists.inputs import PREPARE, beats, echo, images, pixels_of
from marc_engine.specialists.inputs.signals import LEADS
from tests.specialists.making import (
    chest,
    heartbeats,
    paper,
    save_dicom,
    save_image,
    save_waveform,
    save_wfdb,
)


def model_input(modality, *files, views=()):
    return pixels_of(PREPARE[modality](Examination(files, views=views))).astype(int)


def refused(modality, file, cause):
    with pytest.raises(InputError, match=f"^{re.escape(str(file))}: .*({cause})") as caught:
        PREPARE[modality](Examination.of(file))
    assert "\n" not in str(caught.value)


def test_a_compression_with_no_decoder_is_not_called_damage(tmp_path):
    dataset = pydicom.dcmread(save_dicom(tmp_path / "a.dcm", chest()))
    dataset.compress(pydicom.uid.RLELossless)
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.HTJ2K
    dataset.save_as(tmp_path / "a.dcm")
    refused("cxr", tmp_path / "a.dcm", "no decoder is installed .* JPEG 2000")


def test_one_xray_is_one_tensor_in_every_format_depth_and_polarity(tmp_path):
    pixels, deep = chest(), chest().astype(np.uint16)
    expected = model_input("cxr", save_image(tmp_path / "8.png", pixels))
    compressed = pydicom.dcmread(save_dicom(tmp_path / "rle.dcm", deep * 16))
    compressed.compress(pydicom.uid.RLELossless)
    compressed.save_as(tmp_path / "rle.dcm")
    upright = Image.Exif()
    upright[0x0112] = 6
    Image.fromarray(np.rot90(pixels)).save(tmp_path / "turned.png", exif=upright)
    for file in (
        save_image(tmp_path / "16.png", deep * 257),
        save_image(tmp_path / "12.png", deep * 16),
        save_image(tmp_path / "rgb.png", np.dstack([pixels] * 3)),
        save_image(tmp_path / "rgba.png", np.dstack([pixels] * 3 + [np.full_like(pixels, 255)])),
        save_dicom(tmp_path / "two.dcm", pixels),
        save_dicom(tmp_path / "IM0001", 4095 - deep * 16, "MONOCHROME1"),
        save_dicom(tmp_path / "slope.dcm", 255 - pixels, RescaleSlope=-1, RescaleIntercept=255),
        save_dicom(tmp_path / "shape.dcm", 255 - pixels, PresentationLUTShape="INVERSE"),
        save_dicom(tmp_path / "both.dcm", 255 - pixels, "MONOCHROME1", PresentationLUTShape="INVERSE"),
        tmp_path / "rle.dcm",
        tmp_path / "turned.png",
    ):
        assert np.array_equal(model_input("cxr", file), expected), file
    assert np.abs(model_input("cxr", save_image(tmp_path / "lossy.jpg", pixels)) - expected).mean() < 8


@pytest.mark.parametrize("limits", [{}, {"PixelPaddingRangeLimit": 60_000}])
def test_padding_is_black_and_costs_the_image_no_contrast(tmp_path, limits):
    plain, padded = chest(), chest().astype(np.uint16)
    plain[:, :9], padded[:, :9] = plain[:, 9:].min(), 61_000 if limits else 65_535
    file = save_dicom(tmp_path / "a.dcm", padded, PixelPaddingValue=65_535, **limits)
    assert np.array_equal(model_input("cxr", file), model_input("cxr", save_image(tmp_path / "a.png", plain)))


def test_views_are_put_frontal_first_and_what_is_filled_or_left_out_is_noted(tmp_path):
    front, other = (save_image(tmp_path / f"{n}.png", chest(n)) for n in (1, 2))
    side = save_image(tmp_path / "3.png", chest(lateral=True))
    pair = np.stack([model_input("cxr", front)[0], model_input("cxr", side)[0]])
    assert np.array_equal(model_input("cxr", side, front, views=("LL", "AP Supine")), pair)
    assert np.array_equal(model_input("cxr", side, front), pair)
    # What is stated outranks how the image looks.
    assert np.array_equal(model_input("cxr", front, side, views=("lateral", "")), pair[::-1])
    assert np.array_equal(
        model_input("cxr", save_dicom(tmp_path / "a.dcm", chest(1), ViewPosition="LL"), side), pair[::-1]
    )
    assert np.array_equal(
        model_input("cxr", save_image(tmp_path / "a_lateral.png", chest(1)), side), pair[::-1]
    )

    alone = PREPARE["cxr"](Examination.of(front))
    assert np.array_equal(alone.data, pair[[0, 0]]) and alone.notes == ("one view stands for both",)
    three = PREPARE["cxr"](Examination((front, other, side), views=("PA", "PA", "L")))
    assert np.array_equal(three.data, pair) and three.notes == ("2.png is left out",)
    assert (alone.left_out, three.left_out) == ((), ("2.png",))
    with pytest.raises(InputError, match=r"1\.png: the view 'Axial' is neither"):
        model_input("cxr", front, views=("Axial",))


def test_views_of_two_patients_are_not_one_study(tmp_path):
    a, same, b = (save_dicom(tmp_path / f"{n}.dcm", chest(n), PatientID=id) for n, id in enumerate("AAB"))
    assert len(model_input("cxr", a, same)) == 2
    with pytest.raises(InputError, match=r"2\.dcm: the views have different DICOM Patient IDs"):
        model_input("cxr", a, b)


def test_one_ecg_is_one_picture_in_every_format_order_case_and_unit(tmp_path):
    signal, order = heartbeats(), np.random.default_rng(0).permutation(12)
    plain = save_wfdb(tmp_path / "plain", signal)
    micro = save_wfdb(tmp_path / "micro", signal, unit="uV")
    for name, encoding in (("utf", "utf-8"), ("latin", "latin-1")):
        (tmp_path / f"{name}.hea").write_bytes(micro.read_text().replace("uV", "µV").encode(encoding))
    scipy.io.savemat(tmp_path / "matlab.mat", {"val": signal.T}, format="4")
    (tmp_path / "matlab.hea").write_text(plain.read_text().replace("plain.dat 16", "matlab.mat 16+24"))
    (tmp_path / "ward [2]").mkdir()
    for suffix in (".hea", ".dat"):
        (tmp_path / "ward [2]" / f"plain{suffix}").write_bytes(plain.with_suffix(suffix).read_bytes())
    for files in (
        [plain.with_suffix(".dat")],
        [plain.with_suffix("")],
        [plain, plain.with_suffix(".dat")],
        [tmp_path / "ward [2]" / "plain.hea"],
        [save_wfdb(tmp_path / "order", signal[:, order], leads=[LEADS[n].swapcase() for n in order])],
        [save_wfdb(tmp_path / "frank", signal[:, [0, *range(12)]], leads=["vx", *LEADS])],
        [micro],
        [tmp_path / "utf.hea"],
        [tmp_path / "latin.hea"],
        [tmp_path / "matlab.mat"],
        [save_waveform(tmp_path / "zero.dcm", signal, WaveformPaddingValue=bytes(2))],
        [save_waveform(tmp_path / "wave.dcm", signal)],
    ):
        assert np.abs(model_input("ecg", *files) - model_input("ecg", plain)).max() <= 1, files


@pytest.mark.parametrize("rate", [257, 500, 1000])
def test_the_sampling_rate_does_not_change_the_picture(tmp_path, rate):
    slow, fast = (save_wfdb(tmp_path / f"r{each}", heartbeats(each), each) for each in (100, rate))
    assert np.abs(model_input("ecg", fast) - model_input("ecg", slow)).max() <= 8


def test_real_records_at_100_and_500_hz_give_nearly_one_picture(shared_data):
    names = [f"00000/{n:05}" for n in range(1, 7)]
    slow = [model_input("ecg", shared_data / f"ptbxl/records100/{name}_lr.hea") for name in names]
    for index, name in enumerate(names):
        fast = model_input("ecg", shared_data / f"ptbxl/records500/{name}_hr.hea")
        gaps = [np.abs(fast - each).mean() for each in slow]
        assert 4 * gaps.pop(index) < min(gaps)


@pytest.mark.parametrize("interval", [0.45, 0.8, 1.5])
def test_the_summary_has_the_signals_voltages_and_intervals(interval):
    summary = beats.summarize(heartbeats(interval=interval).T.astype(np.float32) / 1000, 100)
    assert summary.intervals[summary.intervals > 0] == pytest.approx(interval, abs=0.006)
    assert summary.median[:, beats.BEFORE] == pytest.approx(np.arange(1, 13) / 10, rel=0.08)
    assert summary.median[:, beats.BEFORE + 28] == pytest.approx(np.arange(1, 13) * 0.03, rel=0.2)


def test_a_long_record_is_read_for_ten_seconds_and_says_so(tmp_path):
    long, short = (save_wfdb(tmp_path / f"r{n}", heartbeats(seconds=60)[:n]) for n in (6000, 1000))
    assert np.array_equal(model_input("ecg", long), model_input("ecg", short))
    assert PREPARE["ecg"](Examination.of(long)).warnings == ("only the first 10 s of 60 s are read",)


@pytest.mark.parametrize("p_wave", [0, 0.1])
@pytest.mark.parametrize(("start", "end"), [(410, 1000), (330, 730), (0, 410), (250, 1000)])
def test_a_heart_that_stands_still_is_refused(tmp_path, start, end, p_wave):
    signal = heartbeats()
    noise = np.random.default_rng(0).normal(0, 10, signal.shape)
    signal[start:end] = (noise + p_wave * heartbeats(t_wave=0))[start:end]
    refused("ecg", save_wfdb(tmp_path / "r", signal), r"no heartbeat was found for [4-7]\.\d s")


def test_a_slow_heart_and_a_short_record_have_no_pause(tmp_path):
    for signal in (heartbeats(interval=2.4), heartbeats(seconds=5)):
        assert model_input("ecg", save_wfdb(tmp_path / "r", signal)).any()


def test_simulated_rhythms_have_the_rates_that_they_are_named_for():
    rates = {"sinus bradycardia": (35, 56), "sinus rhythm": (50, 103), "sinus tachycardia": (97, 150)}
    rng = np.random.default_rng(0)
    for _ in range(100):
        signal, report = simulate(rng)
        rhythm, *rest = report.rstrip(".").split(". ")
        intervals = beats.summarize(signal, 100).intervals
        assert {rhythm, *rest} <= set(STATEMENTS)
        if rhythm in rates and "premature" not in report:
            assert rates[rhythm][0] < 60 / np.median(intervals[intervals > 0]) < rates[rhythm][1]


def test_a_signal_that_cannot_be_read_as_it_is_names_the_cause(tmp_path):
    signal = heartbeats()
    flat, gap = signal.copy(), signal.copy()
    flat[:, 4], gap[5, 7] = 0, -32768
    for cause, arguments in {
        "missing lead V6": (signal[:, :11], 100, LEADS[:11]),
        "missing lead aVR": (signal, 100, [lead.replace("aVR", "-aVR") for lead in LEADS]),
        "two channels are lead II": (signal[:, [1, *range(12)]], 100, ["ii", *LEADS]),
        "lead aVL is flat": (flat,),
        "lead V2 has missing samples": (gap,),
        "lasts 2.0 s": (signal[:200],),
        "sampled at 50 Hz": (signal, 50),
        "lead I is in mmHg": (signal, 100, LEADS, "mmHg"),
        "fewer than two whole heartbeats": (heartbeats(interval=20, t_wave=0),),
    }.items():
        refused("ecg", save_wfdb(tmp_path / "r", *arguments), cause)
    wave = save_waveform(tmp_path / "gap.dcm", gap, WaveformPaddingValue=gap[5, 7].tobytes())
    refused("ecg", wave, "lead V2 has missing samples")
    dataset = pydicom.dcmread(save_waveform(wave, signal.byteswap()))
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRBigEndian
    pydicom.dcmwrite(wave, dataset)
    refused("ecg", wave, "big-endian")
    noise = np.random.default_rng(0).normal(0, 200, signal.shape).astype(np.int16)
    refused("ecg", save_wfdb(tmp_path / "r", noise), "fewer than two whole heartbeats")
    header = save_wfdb(tmp_path / "r", signal, unit="uV")
    text = header.read_text()
    header.write_text(text.replace("uV", "mV"))
    refused("ecg", header, "units or gain")
    header.write_text(text.replace("1.0(0)/uV", "0"))
    refused("ecg", header, "lead I is in unstated units")
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/r.hea").write_text(text.replace("r.dat", "../r.dat"))
    refused("ecg", tmp_path / "inner/r.hea", "not beside its header|damaged")
    header.unlink()
    refused("ecg", tmp_path / "r.dat", "its header r.hea is missing")


def test_a_file_cut_short_anywhere_is_named(tmp_path):
    header = save_wfdb(tmp_path / "r", heartbeats())
    for modality, file in (
        ("ecg", header.with_suffix(".dat")),
        ("ecg", header),
        ("ecg", save_waveform(tmp_path / "wave.dcm", heartbeats())),
        ("cxr", save_dicom(tmp_path / "x.dcm", chest())),
        ("cxr", save_image(tmp_path / "x.png", chest())),
        ("cxr", save_image(tmp_path / "x.jpg", chest())),
    ):
        whole = file.read_bytes()
        for share in (0, 0.01, 0.1, 0.5, 0.9, 0.96):
            file.write_bytes(whole[: int(share * len(whole))])
            refused(modality, file, ".")
        file.write_bytes(whole)


def test_the_wrong_kind_of_file_is_named(tmp_path):
    xray, page = save_image(tmp_path / "xray.png", chest()), save_image(tmp_path / "page.png", paper())
    record, wave = save_wfdb(tmp_path / "r", heartbeats()), save_waveform(tmp_path / "w.dcm", heartbeats())
    photo = np.dstack([chest(), chest(lateral=True), chest()[::-1].T.reshape(120, 100)])
    (text := tmp_path / "echo.txt").write_text("LVEF 55%.")
    (wide := tmp_path / "wide.txt").write_text("LVEF 55%.", "utf-16-le")
    for modality, file, cause in (
        ("cxr", page, "colour picture|printed page"),
        ("cxr", save_image(tmp_path / "grey.png", paper()[..., 1]), "printed page"),
        ("cxr", save_image(tmp_path / "photo.png", photo), "colour picture"),
        ("cxr", record, "a WFDB signal"),
        ("cxr", wave, "modality is ECG"),
        ("cxr", save_dicom(tmp_path / "ct.dcm", chest(), Modality="CT"), "modality is CT"),
        ("cxr", save_dicom(tmp_path / "knee.dcm", chest(), BodyPartExamined="KNEE"), "KNEE"),
        ("cxr", save_dicom(tmp_path / "cine.dcm", np.stack([chest()] * 2)), "2 frames"),
        ("cxr", save_image(tmp_path / "blank.png", chest() * 0), "blank"),
        ("cxr", text, "neither DICOM nor"),
        ("cxr", tmp_path, "a folder"),
        ("ecg", xray, "not an ECG printout"),
        ("ecg", save_dicom(tmp_path / "dx.dcm", chest()), "modality is DX"),
        ("ecg", tmp_path / "absent.hea", "No such file"),
        ("echo", xray, "not UTF-8"),
        ("echo", wide, "not plain UTF-8"),
        ("echo", record, "a signal or an image"),
    ):
        refused(modality, file, cause)


def test_input_past_a_limit_is_refused_before_it_is_decoded(tmp_path):
    Image.new("1", (8000, 8000)).save(tmp_path / "huge.png")
    refused("cxr", tmp_path / "huge.png", "8,000 x 8,000, over the limit of 50,000,000 pixels")
    refused("cxr", save_image(tmp_path / "icon.png", chest()[:16, :16]), "too small")
    with (tmp_path / "huge.dcm").open("wb") as file:
        file.truncate(300 << 20)
    refused("ecg", tmp_path / "huge.dcm", "over the limit")
    (tmp_path / "long.txt").write_text("word " * (echo.MAX_TOKENS + 1))
    refused("echo", tmp_path / "long.txt", "over the limit of 1,800")


def test_an_echo_report_is_the_same_however_it_was_saved(tmp_path):
    (tmp_path / "windows.txt").write_bytes("\ufeff1. LVEF:\u00a055%\r\n2. Mild MR, LA 4.1 cm\r\n".encode())
    typed = PREPARE["echo"](Examination(text="lvef 55% mild mr la 4.1cm"))
    assert PREPARE["echo"](Examination.of(tmp_path / "windows.txt")) == typed


def test_a_printout_keeps_its_trace_and_loses_its_grid(tmp_path):
    ink = model_input("ecg", save_image(tmp_path / "page.png", paper()))[0]
    assert ink[:80].max() == 0 and ink[80:145].max(axis=0).min() > 60


def test_real_files_are_taken_by_their_own_specialist_alone(shared_data):
    for file in sorted((shared_data / "ecg_images").iterdir())[:1]:
        assert PREPARE["ecg"](Examination.of(file)).kind == "printout"
        refused("cxr", file, "not a chest X-ray")
    for file in (shared_data / "iu_xray/images").iterdir():
        assert model_input("cxr", file).shape == (2, images.SIDE, images.SIDE)
        refused("ecg", file, "not an ECG printout")


def test_an_electrocardiographs_dicom_file_is_read():
    prepared = PREPARE["ecg"](Examination.of(pydicom.examples.get_path("waveform")))
    assert 60 / np.median(prepared.data.intervals) == pytest.approx(
        61, abs=2
    )  # as the file's annotations say


def test_a_clinicians_picture_needs_no_checkpoint(tmp_path):
    def shown(modality, *files):
        return Image.open(io.BytesIO(picture(modality, Examination(files))))

    views = [save_image(tmp_path / f"{n}.png", chest(n)) for n in (1, 2)]
    assert shown("cxr", *views).size == (200, 120)
    # At 6 pixels a millimetre, lead II's 0.2 mV in the bottom strip stands 12 pixels over its baseline.
    page = np.asarray(shown("ecg", save_wfdb(tmp_path / "r", heartbeats())).convert("L"))
    rows = np.flatnonzero((page[740:820, 200:1500] < 100).any(axis=1))
    assert np.ptp(rows) == pytest.approx(12, abs=2)
    assert picture("echo", Examination(text="LVEF 55%")) is None
