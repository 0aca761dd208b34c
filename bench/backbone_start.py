"""What `--encoder resnet-50` sees before any training, from pretrained and from random weights.

python -m bench.backbone_start COVID_FOLDER

A logistic regression on its mean features tells COVID-19 from other findings, cross-validated by patient.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bench.case_cohorts import cxr
from marc_engine.specialists import Examination
from marc_engine.specialists.backbones import Backbone
from marc_engine.specialists.inputs.xray import prepare


@torch.no_grad()
def main() -> None:
    cases = list(cxr(Path(sys.argv[1])))
    pixels = torch.from_numpy(
        np.stack([prepare(Examination.of(each["cxr_file"])).data[:1] for each in cases])
    )
    labels, patients = (np.array([each[name] for each in cases]) for name in ("label", "patient"))
    torch.manual_seed(0)
    backbone, chances = Backbone("resnet-50", 1, 0).eval(), []
    for start in ("random", "pretrained"):
        if start == "pretrained":
            backbone.load_pretrained()
        features = torch.cat([backbone.body(each / 255).pooler_output.flatten(1) for each in pixels.split(4)])
        probe = make_pipeline(StandardScaler(), LogisticRegression(alpha=100, max_iter=1000))
        chances.append(
            cross_val_predict(
                probe, features, labels, groups=patients, cv=GroupKFold(), method="decision_function"
            )
        )
        print(f"{start}: AUROC {roc_auc_score(labels, chances[-1]):.3f} on {len(labels)} X-rays")
    rows = [np.flatnonzero(patients == each) for each in np.unique(patients)]
    gains = []
    for drawn in np.random.default_rng(0).integers(len(rows), size=(1000, len(rows))):
        at = np.concatenate([rows[each] for each in drawn])
        gains.append(np.diff([roc_auc_score(labels[at], each[at]) for each in chances]))
    print("The gain's 95% interval, over patients:", np.quantile(gains, [0.025, 0.975]).round(3))


if __name__ == "__main__":
    main()
