"""Small examinations and tables."""

import csv

import numpy as np
import wfdb
from PIL import Image
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from marc_engine.specialists.inputs.signals import LEADS


def heartbeats(rate=100, seconds=10, interval=0.8, t_wave=0.3):
    """[samples, 12] in whole microvolts: a QRS complex of (lead + 1) / 10 mV, and a T wave 0.28 s later."""
    time = np.arange(round(rate * seconds))[:, None] / rate - np.arange(0.5, seconds, interval)
    qrs, t = (np.exp(-(((time - at) / width) ** 2) / 2).sum(1) for at, width in ((0, 0.02), (0.28, 0.05)))
    return (np.outer(qrs + t_wave * t, np.arange(1, 13)) * 100).round().astype(np.int16)


def save_wfdb(path, microvolts, rate=100, leads=LEADS, unit="mV"):
    count = len(leads)
    gain = {"mV": 1000.0, "uV": 1.0}.get(unit, 1000.0)
    fields = {"fmt": ["16"] * count, "adc_gain": [gain] * count, "baseline": [0] * count}
    wfdb.wrsamp(
        path.name, rate, [unit] * count, list(leads), d_signal=microvolts, write_dir=path.parent, **fields
    )
    return path.with_suffix(".hea")


def _dataset(**attributes):
    dataset = Dataset()
    for name, value in attributes.items():
        setattr(dataset, name, value)
    return dataset


def _save_dicom(path, dataset):
    dataset.SOPClassUID, dataset.SOPInstanceUID = uid.SecondaryCaptureImageStorage, uid.generate_uid()
    dataset.save_as(path, enforce_file_format=True, implicit_vr=False, little_endian=True)
    return path


def save_waveform(path, microvolts, rate=100, **attributes):
    channels = [
        _dataset(
            ChannelSourceSequence=[_dataset(CodeMeaning=f"Lead {lead}")],
            ChannelSensitivity=1,
            ChannelSensitivityUnitsSequence=[_dataset(CodeValue="uV")],
        )
        for lead in LEADS
    ]
    group = _dataset(
        NumberOfWaveformChannels=12,
        NumberOfWaveformSamples=len(microvolts),
        SamplingFrequency=rate,
        ChannelDefinitionSequence=channels,
        WaveformBitsAllocated=16,
        WaveformSampleInterpretation="SS",
        WaveformData=microvolts.tobytes(),
        **attributes,
    )
    return _save_dicom(path, _dataset(Modality="ECG", WaveformSequence=[group], file_meta=_meta()))


def _meta():
    meta = FileMetaDataset()
    meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return meta


def save_dicom(path, pixels, photometry="MONOCHROME2", **attributes):
    dataset = _dataset(**{"Modality": "DX"} | attributes)
    dataset.set_pixel_data(pixels, photometry, 8 * pixels.itemsize)
    return _save_dicom(path, dataset)


def chest(seed=0, lateral=False):
    """Two dark lungs in a bright body, or one off to the side."""
    y, x = np.mgrid[-1:1:120j, -1:1:100j]
    lungs = np.exp(-(((x - 0.4 if lateral else abs(x) - 0.45) / 0.3) ** 2) - (y / 0.7) ** 2)
    return (210 - 150 * lungs - 70 * y**2 + np.random.default_rng(seed).normal(0, 6, x.shape)).astype(
        np.uint8
    )


def paper():
    """A black trace on a red grid."""
    page = np.full((400, 600, 3), 255, np.uint8)
    page[::10, :, 1:] = page[:, ::10, 1:] = 120
    page[(200 + 50 * np.sin(np.arange(600) / 20)).astype(int), np.arange(600)] = 0
    return page


def save_image(path, pixels):
    Image.fromarray(pixels).save(path)
    return path


def save_table(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header.split(), *rows])
    return path


def ecg_table(folder, patients=60):
    """Half of the patients have inverted T waves."""
    rows = []
    for n in range(patients):
        signal = heartbeats(interval=0.7 + n / 200, t_wave=0.4 if n % 2 else -0.4)
        report = "Sinus rhythm. Normal ECG." if n % 2 else "Inverted T waves."
        rows.append([f"p{n}", save_wfdb(folder / f"r{n}", signal).name, report])
    return save_table(folder / "studies.csv", "patient file report", rows)
