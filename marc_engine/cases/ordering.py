"""Many cases at once, with each patient's in the order in which they happened."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence

from marc_engine.cases.case import Case
from marc_engine.cases.outcome import Outcome
from marc_engine.cases.visits import Filing
from marc_engine.coroutines import together


async def consult_all(
    cases: Sequence[Case],
    filings: Sequence[Filing],
    consult: Callable[[Case, Filing], Awaitable[Outcome]],
    at_once: int,
    on_outcome: Callable[[Outcome], None] | None,
) -> list[Outcome]:
    """One patient's cases go one after another, by date, so that each is in memory for the next."""
    patients: dict[object, list[int]] = defaultdict(list)
    for position, case in enumerate(cases):
        patients[case.patient or filings[position].visit].append(position)
    waiting = iter(patients.values())
    finished: dict[int, Outcome] = {}
    outcomes: list[Outcome] = []

    async def work() -> None:
        for positions in waiting:
            for position in sorted(positions, key=lambda each: (cases[each].date or "", filings[each].visit)):
                finished[position] = await consult(cases[position], filings[position])
                while len(outcomes) in finished:
                    outcomes.append(finished.pop(len(outcomes)))
                    if on_outcome:
                        on_outcome(outcomes[-1])

    await together(*(work() for _ in range(min(at_once, len(patients)))))
    return outcomes
