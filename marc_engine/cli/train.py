"""`marc train`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from marc_engine.cli import options as opt
from marc_engine.cli.terminal import plain, say
from marc_engine.errors import InputError
from marc_engine.specialists.scores import SCORER


def train(
    modality: Annotated[str, Argument(metavar="ecg|cxr|echo", help="The specialist.")],
    data: Annotated[
        str,
        Argument(
            metavar="DATA",
            help="A table of patient, file and report; a PTB-XL or IU X-Ray folder; or, for echo, synthetic.",
        ),
    ],
    out: Annotated[Path | None, Option(metavar="DIR", help="The checkpoint's folder.")] = None,
    size: Annotated[str, Option(metavar="paper|small", help="small trains in minutes on a CPU.")] = "paper",
    epochs: Annotated[int | None, Option(metavar="N", help="The most epochs; it may stop sooner.")] = None,
    pretrain: Annotated[int | None, Option(metavar="N", help="Rounds on simulated ECGs, first.")] = None,
    encoder: Annotated[str, Option(metavar="NAME", help="paper, resnet-50 or efficientnet-b0.")] = "paper",
    seed: opt.Seed = 0,
    scorer: opt.Scorer = SCORER,
    check: Annotated[bool, Option("--check", help="Open the data, count it, and train nothing.")] = False,
    device: opt.Device = "auto",
    dtype: opt.Dtype = "auto",
    threads: opt.Threads = None,
    as_json: opt.Json = False,
) -> None:
    """Train a specialist and score it on held-out patients; run again to resume."""
    if out is None and not check:
        raise InputError("name the checkpoint's folder with --out DIR")
    from marc_engine.cli.scores import print_scores
    from marc_engine.specialists import Placement
    from marc_engine.specialists.training import trainer

    settings, modality = trainer.TrainingOptions(size, encoder, epochs, pretrain, seed), modality.lower()
    if out is None or check:
        opened = trainer.open_data(modality, data, say)
        print(plain(str(opened.dataset)), flush=True)
        trainer.check_splits(opened, data)
        return
    placement = Placement(device, dtype, threads)
    card = trainer.train(modality, data, out, settings, placement, None if scorer == "none" else scorer, say)
    if card.scores:
        print_scores(card, card.scores, as_json)
