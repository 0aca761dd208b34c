"""The MARC panel: specialists, two-phase verification, and fusion into a confidence."""

from marc_engine.panel.calibrator import Calibrator, load_calibrator
from marc_engine.panel.corpus import Corpus
from marc_engine.panel.explanations import basis, explain, first_impression, notice, thought_heading
from marc_engine.panel.fusion import fuse
from marc_engine.panel.panel import Panel
from marc_engine.panel.prompts import Prompts
from marc_engine.panel.prompts_file import load_prompts
from marc_engine.panel.scoring import FORMULAS, Scoring, judge, rescore
from marc_engine.panel.settings import Settings
from marc_engine.panel.verdict import (
    Check,
    Configs,
    Decision,
    Passage,
    Reason,
    Specialist,
    Stage,
    Verdict,
    verdict_from_json,
    verdict_to_json,
)
from marc_engine.panel_settings import MODES, RULES, Mode

__all__ = [
    "FORMULAS",
    "MODES",
    "RULES",
    "Calibrator",
    "Check",
    "Configs",
    "Corpus",
    "Decision",
    "Mode",
    "Panel",
    "Passage",
    "Prompts",
    "Reason",
    "Scoring",
    "Settings",
    "Specialist",
    "Stage",
    "Verdict",
    "basis",
    "explain",
    "first_impression",
    "fuse",
    "judge",
    "load_calibrator",
    "load_prompts",
    "notice",
    "rescore",
    "thought_heading",
    "verdict_from_json",
    "verdict_to_json",
]
