from dataclasses import dataclass

import pytest

from marc_engine.cli import main
from marc_engine.cli.progress import summary
from marc_engine.llm import Completion
from marc_engine.panel import Settings
from marc_engine.runs import Model, Selection, sweep
from tests.runs.standins import Dice, StandIn, results

ECHO = "Answer: <one of A, B, C>"


class Echo(Dice):
    async def chat(self, messages, reply=None, sampling=None):
        return Completion(ECHO, [])


@dataclass(frozen=True)
class Echoing(StandIn):
    def load(self, leave_gb=0):
        return Echo(self)


@pytest.mark.parametrize("mode", ["fast", "vote", "full", "auto"])
def test_an_unreadable_reply_is_kept_counted_and_shown(out, file, mode, monkeypatch, capsys):
    for limit in (2, 3):
        tally = sweep(out, Selection([file], limit=limit), Echoing(), Settings(mode=mode))
    assert "3 failed" in summary(tally)
    assert ECHO in results(out)[0].error
    monkeypatch.setattr(Model, "load", lambda *_: Echoing().load())
    with pytest.raises(SystemExit, match="0"):
        main(["ask", "Which?", "-o", "Iron", "-o", "Zinc", "--mode", mode])
    assert f"4 of 4 specialists gave no readable answer:\nRespiratory: {ECHO}" in capsys.readouterr().out
