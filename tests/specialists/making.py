"""Small examinations, tables and models."""

import csv
from dataclasses import replace

import numpy as np
import torch
import wfdb
from PIL import Image
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from marc_engine.specialists.inputs.signals import LEADS
from marc_engine.specialists.network import Network
from marc_engine.specialists.shapes import ARCHITECTURES

WORDS = 24


def tiny_shape(modality, **changes):
    sizes = {"layers": 1, "width": 16, "inner": 24, "heads": 1, "head_size": 16, "max_length": 12}
    sizes |= {"session": 8} if modality == "echo" else {"channels": (4, 4, 8, 8)}
    return replace(ARCHITECTURES[modality, "small"], **sizes | changes)


def lively(shape, seed=0):
    """Random weights under which the tokens depend on the input, and no norm is the identity."""
    torch.manual_seed(seed)
    network = Network(shape, WORDS, WORDS * (not shape.views)).eval()
    for name, tensor in network.state_dict().items():
        if name.endswith(("norm.weight", "running_var")):
            tensor.uniform_(0.5, 1.5)
        elif name.endswith(("norm.bias", "running_mean")):
            tensor.normal_(0, 0.2)
        elif "table" not in name and "body" not in name and tensor.ndim > 1:
            tensor *= 2.5
    return network


def random_inputs(shape, count, longest=40):
    rng = np.random.default_rng(count)
    if not shape.views:
        return [rng.integers(1, WORDS, rng.integers(1, longest)).tolist() for _ in range(count)]
    coarse = rng.integers(0, 256, (count, shape.views, 8, 8)) * rng.random((count, 1, 1, 1))
    return list((coarse.repeat(28, 2).repeat(28, 3) * rng.uniform(0.7, 1, (224, 224))).astype(np.uint8))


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
