"""HetMedAgent: specialists read a case, a language model reasons over their findings, and a clinician gets
the case if it is uncertain."""

from marc_engine.cases.calibration import Calibration
from marc_engine.cases.case import Case, Examination
from marc_engine.cases.orchestrator import Orchestrator
from marc_engine.cases.outcome import Outcome, outcome_to_json
from marc_engine.cases.reader import read_all, read_cases, read_tasks
from marc_engine.cases.routing import Routing
from marc_engine.cases.store import Store
from marc_engine.cases.tasks import BUILT_IN, Task
from marc_engine.stored import is_store

__all__ = [
    "BUILT_IN",
    "Calibration",
    "Case",
    "Examination",
    "Orchestrator",
    "Outcome",
    "Routing",
    "Store",
    "Task",
    "is_store",
    "outcome_to_json",
    "read_all",
    "read_cases",
    "read_tasks",
]
