"""From data to a checkpoint that carries its own held-out scores."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, cast

import torch
from filelock import FileLock, Timeout

from marc_engine.errors import InputError, ModelError
from marc_engine.files import write_whole
from marc_engine.llm.device import resolve
from marc_engine.metrics import Platt
from marc_engine.specialists.backbones import Backbone
from marc_engine.specialists.checkpoint import WEIGHTS, Card, load_card, save_checkpoint
from marc_engine.specialists.datasets import read_studies, simulated_ecg
from marc_engine.specialists.datasets.study import SPLITS, TEST, TRAIN, VALIDATION
from marc_engine.specialists.evaluation import Finder, best_constant, evaluate
from marc_engine.specialists.findings import finder
from marc_engine.specialists.inputs.prepared import PREPROCESSING
from marc_engine.specialists.interface import Placement
from marc_engine.specialists.reader import Reader
from marc_engine.specialists.registry import CARD, RESUME
from marc_engine.specialists.scores import SCORER, HeldOutScores
from marc_engine.specialists.shapes import ARCHITECTURES, ENCODERS, TRAINING_CONFIGS, TrainingConfig
from marc_engine.specialists.text_encoder import TextEncoder
from marc_engine.specialists.training import state as resuming
from marc_engine.specialists.training.curves import draw_curves
from marc_engine.specialists.training.examples import Example
from marc_engine.specialists.training.loop import TrainingLoop, best_epoch
from marc_engine.specialists.training.opened import OpenedDataset
from marc_engine.specialists.vocabulary import MIN_COUNT, Vocabulary, report_tokens

Say = Callable[[str], None]
SKIPPED = "skipped.txt"


@dataclass(frozen=True)
class TrainingOptions:
    """The flags of `marc train`. None takes the value in the size's `TrainingConfig`."""

    size: str = "paper"
    encoder: str = "paper"
    epochs: int | None = None
    pretrain: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name, allowed in (("size", ("paper", "small")), ("encoder", ENCODERS)):
            if getattr(self, name) not in allowed:
                raise InputError(
                    f"the {name} must be one of {', '.join(allowed)}, not {getattr(self, name)!r}"
                )
        for name, least in (("epochs", 1), ("pretrain", 0), ("seed", 0)):
            if (value := getattr(self, name)) is not None and not least <= value < 2**32:
                raise InputError(f"{name} must be at least {least} and under 2^32, not {value}")

    def config(self, modality: str, has_signals: bool) -> TrainingConfig:
        config = TRAINING_CONFIGS[modality, self.size]
        epochs = self.epochs or config.epochs
        if self.pretrain and not has_signals:
            raise InputError("pre-training simulates ECG signals, and this data has none")
        rounds = min(config.pretraining, epochs) * has_signals if self.pretrain is None else self.pretrain
        return replace(config, epochs=epochs, pretraining=rounds)


def open_data(
    modality: str, data: str | PathLike[str], say: Say, version: int = PREPROCESSING
) -> OpenedDataset:
    return OpenedDataset.open(modality, read_studies(modality, data), torch.get_num_threads(), version, say)


def check_splits(opened: OpenedDataset, data: str | PathLike[str]) -> None:
    if empty := [name for name in SPLITS if not opened.split(name)[0]]:
        raise InputError(
            f"{data}: no usable study is left for {' or '.join(empty)}; each split needs a patient"
        )


def train(
    modality: str,
    data: str | PathLike[str],
    out: str | PathLike[str],
    settings: TrainingOptions = TrainingOptions(),
    placement: Placement = Placement(),  # noqa: B008
    scorer: str | None = SCORER,
    say: Say = lambda line: None,
) -> Card:
    """Run again, it resumes, or returns the finished checkpoint's card. `scorer` is BERTScore's encoder."""
    folder = Path(out).expanduser()
    resolve(placement.device, placement.dtype)
    if placement.threads:
        torch.set_num_threads(placement.threads)
    opened = open_data(modality, data, say, resuming.preprocessing_of(folder))
    say(str(opened.dataset))
    check_splits(opened, data)
    config = settings.config(modality, any(each.kind == "signal" for each in opened.prepared))
    identity = {"modality": modality, **asdict(settings), "data": opened.digest()}
    identity |= {"epochs": config.epochs, "pretrain": config.pretraining}
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / ".lock", blocking=False):
            if (folder / CARD).exists():
                card = load_card(folder)
                resuming.check_same(folder, card.training["settings"], identity)
                say(f"{folder} is already trained")
                return card
            if (folder / WEIGHTS).exists() and not (folder / RESUME).exists():
                raise InputError(f"{folder} holds another model's {WEIGHTS}: choose another --out")
            return _train(opened, folder, identity, config, placement, scorer, say)
    except Timeout:
        raise InputError(f"another process is training in {folder}") from None


def _train(
    opened: OpenedDataset,
    folder: Path,
    identity: dict[str, Any],
    config: TrainingConfig,
    placement: Placement,
    scorer: str | None,
    say: Say,
) -> Card:
    device, dtype = resolve(placement.device, placement.dtype)
    reports = [study.report for study in opened.split(TRAIN)[0]]
    find = finder(identity["modality"], opened.dataset.coded, reports)
    examples, validation = (
        [Example(each, report_tokens(study.report)) for study, each in zip(*opened.split(name), strict=True)]
        for name in (TRAIN, VALIDATION)
    )
    card = _untrained(identity, config, examples, opened, best_constant(reports, find))
    if cut := sum(len(each.report) >= card.architecture.max_length for each in examples):
        say(f"{cut:,} training reports are cut at {card.architecture.max_length} tokens")

    torch.manual_seed(identity["seed"])
    network = card.network()
    for each in network.image_encoders:
        if isinstance(each, Backbone) and not (folder / RESUME).exists():
            each.load_pretrained()
    state = resuming.State(network.to(device), identity, card.preprocessing)
    state.resume(folder)
    if opened.dataset.skipped:
        lines = (f"{each.reason}: {each.detail}\n" for each in opened.dataset.skipped)
        write_whole(folder / SKIPPED, "".join(lines).encode(errors="backslashreplace"))
    resumed = f"; resuming after step {state.history[-1].steps:,}" if state.history else ""
    say(f"{state.network.parameter_count:,} parameters, {len(card.vocabulary):,} words{resumed}")
    loop = TrainingLoop(
        card, config, identity["seed"], examples, validation, torch.device(device), dtype == "bfloat16", say
    )
    loop.run(state, lambda: state.save(folder))
    draw_curves(folder, state.history, best := best_epoch(state.history))

    reader = Reader(card, state.best, placement)
    reader.card = card = replace(card, platt=_platt(reader, opened, find, say))
    studies, prepared = opened.split(TEST)
    scores = evaluate(studies, reader.findings(prepared), card.constant, find, _scorer(scorer, device, say))
    record = card.training | {
        "recipe": asdict(config) | {"warmup": loop.warmup},
        "data": str(opened.dataset),
        "kept_epoch": best + 1,
        "history": list(map(asdict, state.history)),
    }
    card = replace(card, scores=scores, training=record)
    save_checkpoint(folder, card, state.best)
    (folder / RESUME).unlink()
    return card


def _untrained(
    identity: dict[str, Any],
    config: TrainingConfig,
    examples: Sequence[Example],
    opened: OpenedDataset,
    constant: str,
) -> Card:
    """The vocabularies come from the training split alone."""
    modality = identity["modality"]
    simulated = [report_tokens(each) for each in simulated_ecg.STATEMENTS if config.pretraining] * MIN_COUNT
    return Card(
        preprocessing=opened.preprocessing,
        modality=modality,
        architecture=replace(ARCHITECTURES[modality, identity["size"]], encoder=identity["encoder"]),
        vocabulary=Vocabulary.of([*(each.report for each in examples), *simulated]),
        source_vocabulary=Vocabulary.of(each.prepared.data for each in examples)
        if modality == "echo"
        else Vocabulary(()),
        kinds=tuple(sorted({each.prepared.kind for each in examples})),
        synthetic=opened.dataset.synthetic,
        constant=constant,
        training={"settings": identity},
        platt=None,
        scores=None,
    )


def _platt(reader: Reader, opened: OpenedDataset, find: Finder, say: Say) -> Platt | None:
    """Fitted on the validation split, so that the test split can check it."""
    if opened.dataset.synthetic:
        say("no Platt scaling: being right on synthetic reports says nothing of real ones")
        return None
    studies, prepared = opened.split(VALIDATION)
    findings = reader.findings(prepared)
    right = [find(each.text) == find(study.report) for study, each in zip(studies, findings, strict=True)]
    try:
        return Platt.fit(cast(list[float], [each.confidence for each in findings]), right)
    except InputError as error:
        say(f"no Platt scaling from the validation split: {error}")
        return None


def _scorer(name: str | None, device: str, say: Say) -> TextEncoder | None:
    """A machine that cannot fetch the encoder still gets its checkpoint."""
    if name is None:
        return None
    encoder = TextEncoder(name, device)
    try:
        encoder.tokens(["a"])
    except ModelError as error:
        say(f"no BERTScore: {error}")
        return None
    return encoder


def score(
    folder: str | PathLike[str],
    data: str | PathLike[str],
    placement: Placement = Placement(),  # noqa: B008
    scorer: str | None = SCORER,
    say: Say = lambda line: None,
) -> tuple[Card, HeldOutScores]:
    """A checkpoint's scores on every study of other data, or on the test split of its own."""
    reader = Reader.load(Path(folder).expanduser(), placement)
    card, opened = reader.card, open_data(reader.modality, data, say, reader.card.preprocessing)
    studies, prepared = opened.dataset.studies, opened.prepared
    if opened.digest() == card.training["settings"].get("data"):
        say("this is the data that it was trained on, so only the test split is scored")
        studies, prepared = opened.split(TEST)
    if not studies:
        raise InputError(f"{data}: no usable study")
    say(f"scoring {len(studies):,} studies; {len(opened.dataset.skipped):,} are skipped")
    find = finder(card.modality, opened.dataset.coded, [study.report for study in studies])
    encoder = _scorer(scorer, placement.device, say)
    return card, evaluate(studies, reader.findings(prepared), card.constant, find, encoder)
