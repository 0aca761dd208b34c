"""The MARC panel: specialists, two-phase verification and S-score weighted fusion."""

from marc_engine.panel.fusion import fuse
from marc_engine.panel.panel import Panel
from marc_engine.panel.prompts import Prompts
from marc_engine.panel.prompts_file import load_prompts
from marc_engine.panel.scoring import DEFAULT_FORMULA, DEFAULT_THRESHOLD, FORMULAS, Scoring, judge, rescore
from marc_engine.panel.settings import MODES, Settings
from marc_engine.panel.verdict import (
    Check,
    Configs,
    Decision,
    Mode,
    Specialist,
    Verdict,
    verdict_from_json,
    verdict_to_json,
)

__all__ = [
    "DEFAULT_FORMULA",
    "DEFAULT_THRESHOLD",
    "FORMULAS",
    "MODES",
    "Check",
    "Configs",
    "Decision",
    "Mode",
    "Panel",
    "Prompts",
    "Scoring",
    "Settings",
    "Specialist",
    "Verdict",
    "fuse",
    "judge",
    "load_prompts",
    "rescore",
    "verdict_from_json",
    "verdict_to_json",
]
