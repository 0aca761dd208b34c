"""HetMedAgent's appendix K baseline: ViT on a case's X-rays, BERT on its text, and a two-layer head.

python bench/vit_bert.py COHORT

The cohort is a case file with one labelled task. The paper trains the encoders too. Here they are frozen, and
only the head is trained, as in the paper. Patients are split 70 / 10 / 20, and the last part is scored.
"""

import argparse
import json
from collections.abc import Sequence
from copy import deepcopy
from io import BytesIO

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from transformers import AutoModel

from marc_engine import specialists
from marc_engine.cases import Case, prompts, read_all
from marc_engine.llm.device import resolve
from marc_engine.reports import Method
from marc_engine.reports.cohort import to_json
from marc_engine.reports.cohort.cohort import Answers
from marc_engine.reports.cohort.scores import card
from marc_engine.specialists.text_encoder import TextEncoder

VIT, BERT = "google/vit-base-patch16-224", "google-bert/bert-base-uncased"
BATCH, PATIENCE, EPOCHS, HIDDEN = 8, 10, 100, 256
GAMMA, ALPHA = 2, 0.75


@torch.no_grad()
def features(cases: Sequence[Case]) -> Tensor:
    """The [CLS] vectors of two views and of the text. A lone view stands for both, as in the paper."""
    device, dtype = resolve()
    vit = AutoModel.from_pretrained(VIT, dtype=dtype, add_pooling_layer=False).to(device)
    views = []
    for case in cases:
        files = [file for each in case.examinations if each.modality == "cxr" for file in each.files][:2]
        pixels = torch.stack([_pixels(file) for file in files]).to(device, vit.dtype)
        views.append(vit(pixels).last_hidden_state[[0, -1], 0].flatten().float().cpu())
    texts = TextEncoder(BERT).tokens([" ".join(prompts.context(case, ())) for case in cases])
    return torch.cat([torch.stack(views), torch.stack([each[0] for each in texts])], 1)


def _pixels(file: str) -> Tensor:
    png = specialists.picture("cxr", specialists.Examination.of(file)) or b""
    image = Image.open(BytesIO(png)).convert("RGB").resize((224, 224), Image.Resampling.BILINEAR)
    return torch.from_numpy(np.array(image)).permute(2, 0, 1) / 127.5 - 1


def focal_loss(logits: Tensor, labels: Tensor) -> Tensor:
    entropy = nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
    return (torch.where(labels == 1, ALPHA, 1 - ALPHA) * (1 - (-entropy).exp()) ** GAMMA * entropy).mean()


def train(x: Tensor, y: Tensor, training: Tensor, validation: Tensor) -> nn.Module:
    head = nn.Sequential(nn.Linear(x.shape[1], HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1), nn.Flatten(0))
    optimizer = torch.optim.Adam(head.parameters(), 1e-4, fused=True)
    best, least, best_epoch = head, float("inf"), 0
    for epoch in range(EPOCHS):
        for rows in training[torch.randperm(len(training))].split(BATCH):
            optimizer.zero_grad()
            focal_loss(head(x[rows]), y[rows]).backward()
            optimizer.step()
        if (loss := focal_loss(head(x[validation]), y[validation]).item()) < least:
            best, least, best_epoch = deepcopy(head), loss, epoch
        if epoch - best_epoch == PATIENCE:
            break
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cohort")
    parser.add_argument("--seed", type=int, default=42)
    args = parser.parse_args()
    cases, errors = read_all([args.cohort])
    if errors or not all(len(case.labels) == 1 and "cxr" in case.modalities for case in cases):
        raise SystemExit(str(errors[0]) if errors else "every case needs an X-ray, and one label")
    torch.manual_seed(args.seed)
    patients, patient = np.unique([case.patient or case.id for case in cases], return_inverse=True)
    place = (torch.randperm(len(patients)) / len(patients))[patient]
    part = torch.bucketize(place, torch.tensor([0.7, 0.8]), right=True)
    training, validation, test = (torch.nonzero(part == each)[:, 0] for each in range(3))
    x, y = features(cases), torch.tensor([float(*case.labels.values()) for case in cases])
    chances = train(x, y, training, validation)(x[test]).sigmoid().detach()
    scored = card(Answers(y[test].double().numpy(), chances.double().numpy()), Method())
    print(json.dumps({"training": len(training), "validation": len(validation), "test": to_json(scored)}))


if __name__ == "__main__":
    main()
