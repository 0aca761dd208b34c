import pytest

from marc_engine.cli.groups import ModelFlags
from tests.panel.scripted import SPECIALTIES, Scripted


@pytest.mark.parametrize(
    ("flags", "written", "shown"),
    [
        ([], "Gout\x1b[2J", r"Gout\x1b[2J"),
        (["--unit", "mg", "--tolerance", "0.1"], "300.0 mg", "300 mg"),
        (["-oFever", "-oCough", "-oRash", "--kind", "several"], "C and A", "A. Fever; C. Rash"),
    ],
)
def test_ask_takes_each_kind(marc, monkeypatch, flags, written, shown):
    model = Scripted(**{name: {"diagnosis": {"answer": written}} for name in SPECIALTIES})
    monkeypatch.setattr(ModelFlags, "load", lambda *_: model)
    status, out, _ = marc("ask", "Which?", *flags, "--mode", "vote")
    assert (status, out.splitlines()[0]) == (0, f"Answer: {shown}") and "\x1b" not in out
