"""A picture means the same at any depth, polarity or container."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from pydicom import Dataset

from marc_engine.specialists import Examination
from marc_engine.specialists.inputs import PREPARE, xray
from tests.specialists.making import chest, paper, save_dicom, save_image
from tests.specialists.test_inputs import model_input, refused

DEEP = chest().astype(np.uint16) * 16


def gap(modality, one, other):
    return np.abs(model_input(modality, one) - model_input(modality, other))


def save_deep_png(path, channels):
    """Pillow writes no 16-bit PNG of several channels."""
    rows, columns, count = channels.shape
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", columns, rows, 16, {2: 4, 3: 2, 4: 6}[count], 0, 0, 0),
        b"IDAT": zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in channels)),
        b"IEND": b"",
    }
    body = (
        struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        for name, data in chunks.items()
    )
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(body))
    return path


def save_tiff(path, pixels, photometry=1, deflate=False):
    """One strip, in the array's own type and byte order."""
    order = ">" if pixels.dtype.byteorder == ">" else "<"
    data = zlib.compress(pixels.tobytes()) if deflate else pixels.tobytes()
    tags = {256: pixels.shape[1], 257: len(pixels), 258: 8 * pixels.itemsize, 259: 8 if deflate else 1}
    tags |= {262: photometry, 273: 8, 277: 3 if pixels.ndim == 3 else 1, 278: len(pixels), 279: len(data)}
    tags[339] = " uif".index(pixels.dtype.kind)
    entries = b"".join(struct.pack(f"{order}HHII", tag, 4, 1, value) for tag, value in tags.items())
    head = (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HI", 42, 8 + len(data))
    path.write_bytes(head + data + struct.pack(f"{order}H", len(tags)) + entries + bytes(4))
    return path


def lookup_table(values, first=0, bits=16):
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [len(values), first, bits])
    table.add_new("LUTData", "US", np.asarray(values, int).tolist())
    return [table]


def test_deep_channels_signs_and_a_tiffs_polarity_are_read(tmp_path):
    plain, opaque, grey = (
        save_image(tmp_path / "8.png", chest()),
        np.full_like(DEEP, 65535),
        np.dstack([DEEP] * 3),
    )
    for file in (
        save_deep_png(tmp_path / "rgb.png", grey),
        save_deep_png(tmp_path / "rgba.png", np.dstack([grey, opaque])),
        save_deep_png(tmp_path / "la.png", np.dstack([DEEP, opaque])),
        save_tiff(tmp_path / "rgb.tif", grey, 2),
        save_tiff(tmp_path / "deflated.tif", grey.astype(">u2"), 2, deflate=True),
        save_tiff(tmp_path / "white8.tif", ~chest(), 0),
        save_tiff(tmp_path / "white16.tif", ~DEEP, 0),
        save_tiff(tmp_path / "white_big.tif", (~DEEP).astype(">u2"), 0),
        save_tiff(tmp_path / "white_float.tif", -DEEP.astype("f4"), 0),
        save_tiff(tmp_path / "signed8.tif", (chest() - 128).view("i1")),
        save_tiff(tmp_path / "signed16.tif", DEEP.astype("i2") - 2000),
        save_tiff(tmp_path / "unsigned32.tif", DEEP.astype("u4") << 20),
        save_dicom(tmp_path / "signed.dcm", 2000 - DEEP.astype("i2"), "MONOCHROME1"),
        save_dicom(tmp_path / "rgb.dcm", grey, "RGB"),
    ):
        assert not gap("cxr", file, plain).any(), file
        assert xray.picture(Examination.of(file)) == xray.picture(Examination.of(plain)), file


@pytest.mark.parametrize("seed", range(6))
def test_a_few_extreme_pixels_do_not_set_the_range(tmp_path, seed):
    rng, clean = np.random.default_rng(seed), DEEP.repeat(3, 0).repeat(3, 1) + 20_000
    spoilt = clean.astype("f4")
    spoilt.flat[rng.choice(clean.size, rng.integers(1, 200))] = 65535
    spoilt.flat[rng.choice(clean.size, rng.integers(200))] = 0
    expected = save_image(tmp_path / "clean.png", clean)
    for file in (
        save_image(tmp_path / "a.png", spoilt.astype("u2")),
        save_dicom(tmp_path / "a.dcm", ~spoilt.astype("u2"), "MONOCHROME1"),
        save_tiff(
            tmp_path / "a.tif", np.where(spoilt == 0, np.nan, np.where(spoilt == 65535, np.inf, spoilt))
        ),
    ):
        assert gap("cxr", file, expected).mean() < 3, file


def test_a_burnt_in_label_and_a_border_cost_no_contrast(tmp_path):
    marked = DEEP + 20_000
    marked[50:62, 30:60], marked[:, :5] = 65535, 0
    difference = gap("cxr", save_image(tmp_path / "a.png", marked), save_image(tmp_path / "b.png", DEEP))
    assert np.median(difference) < 8


def test_an_image_of_nothing_but_extreme_pixels_is_blank(tmp_path):
    pixels = np.zeros_like(DEEP)
    pixels[:4, :4] = 65535
    refused("cxr", save_image(tmp_path / "a.png", pixels), "blank")


def test_saturated_pixels_in_the_sample_file_change_next_to_nothing(shared_data):
    files = (shared_data.parent / f"inputs/xray-{name}.dcm" for name in ("clean", "saturated-pixels"))
    assert gap("cxr", *files).mean() < 0.5


def test_a_printout_is_the_same_at_any_depth_and_with_extreme_pixels(tmp_path):
    deep = paper()[..., 0].astype(np.uint16) * 16
    expected = save_image(tmp_path / "8.png", paper())
    assert not gap("ecg", save_deep_png(tmp_path / "rgb.png", paper().astype("u2") * 16), expected).any()
    deep[:4, :4] = 65535
    for file in (save_image(tmp_path / "a.png", deep), save_tiff(tmp_path / "a.tif", ~deep, 0)):
        assert gap("ecg", file, expected).max() <= 1, file


WINDOW = {"WindowCenter": 2000.5, "WindowWidth": 1001}
WINDOWED, CURVE = DEEP.clip(1500, 2500), (np.arange(4096) / 4095) ** 2


@pytest.mark.parametrize(
    ("stored", "attributes", "shown"),
    [
        (DEEP, WINDOW, WINDOWED),
        (DEEP, {"WindowCenter": [2000.5, 100], "WindowWidth": [1001, 50]}, WINDOWED),
        (4001 - DEEP, WINDOW | {"photometry": "MONOCHROME1", "WindowCenter": 2001.5}, WINDOWED),
        (4000 - DEEP, WINDOW | {"RescaleSlope": -1, "RescaleIntercept": 4000}, WINDOWED),
        (DEEP // 2 + 50, WINDOW | {"RescaleSlope": 2, "RescaleIntercept": -100}, WINDOWED),
        (DEEP, WINDOW | {"VOILUTFunction": "SIGMOID"}, 6e4 / (1 + np.exp(-4 * (DEEP - 2000.5) / 1001))),
        (DEEP, WINDOW | {"VOILUTSequence": lookup_table(CURVE * 65535)}, CURVE[DEEP] * 65535),
        (DEEP, {"VOILUTSequence": lookup_table(CURVE * 255, bits=8)}, CURVE[DEEP] * 255),
        (DEEP, {"ModalityLUTSequence": lookup_table(CURVE * 65535)}, CURVE[DEEP] * 65535),
        (4095 - DEEP, {"PresentationLUTSequence": lookup_table(range(4095, -1, -1))}, DEEP),
        (DEEP, {"WindowCenter": 0, "WindowWidth": 0}, DEEP),
        (
            DEEP,
            {"WindowCenter": None, "WindowWidth": None, "PresentationLUTShape": "", "RescaleSlope": None},
            DEEP,
        ),
    ],
)
def test_a_dicom_file_is_shown_as_it_says(tmp_path, stored, attributes, shown):
    file = save_dicom(tmp_path / "a.dcm", stored, **attributes)
    assert gap("cxr", file, save_image(tmp_path / "a.png", shown.astype(np.uint16))).max() <= 1


def test_a_window_that_shows_nothing_and_a_second_page_are_named(tmp_path):
    refused(
        "cxr", save_dicom(tmp_path / "a.dcm", DEEP, WindowCenter=9000, WindowWidth=10), "under the window"
    )
    image = Image.fromarray(chest())
    image.save(tmp_path / "two.tif", append_images=[Image.fromarray(chest(lateral=True))])
    refused("cxr", tmp_path / "two.tif", "several pages")
    image.save(tmp_path / "preview.tif", append_images=[image.reduce(4)])
    assert not gap("cxr", tmp_path / "preview.tif", save_image(tmp_path / "a.png", chest())).any()


def test_a_negative_is_inverted_with_a_warning_unless_dicom_says_that_it_is_none(tmp_path):
    negative, plain = save_image(tmp_path / "n.png", ~chest()), save_image(tmp_path / "p.png", chest())
    assert not gap("cxr", negative, plain).any()
    assert PREPARE["cxr"](Examination.of(negative)).warnings == (
        "n.png looks like a negative, and was inverted",
    )
    assert gap("cxr", save_dicom(tmp_path / "a.dcm", ~chest()), plain).mean() > 50


def test_no_real_xray_is_refused_or_taken_for_a_negative(shared_data):
    files = [file for name in ("cxr_covid", "iu_xray") for file in (shared_data / name / "images").iterdir()]
    assert len(files) == 324
    assert [file for file in files if PREPARE["cxr"](Examination.of(file)).warnings] == []
