"""Times the opening of the review queue, over HTTP and in Chromium, with many stored cases.

Run it twice, as `python -m bench.case_queue DIR`: once to fill the store, and once to time it.
"""

import argparse
import random
import shutil
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from urllib.request import urlopen

from playwright.sync_api import sync_playwright

from marc_engine.cases import is_store, read_all
from marc_engine.cases.memory import AgentStep, Assessment
from tests.cases.standins import orchestrator
from tests.server.review.reviewing import review_server

EXAMPLE = Path(__file__).parents[1] / "examples" / "case.json"
SHOWN = """() => new Promise(resolve => new MutationObserver(() => {
    if (document.querySelector(".queue li")) requestAnimationFrame(() => resolve(performance.now()));
}).observe(document, {childList: true, subtree: true}))"""


def fill(folder: Path, count: int) -> None:
    """Copies of the example, each with its own patient and probabilities. All of them wait for review."""
    [case], dice = read_all([EXAMPLE])[0], random.Random(0)
    with orchestrator(folder) as cases:
        outcome = cases.assess(case)
        steps = [AgentStep("Language model", call[-1].content, "") for call in cases.generator.calls]
        with cases.store.transaction():
            for name in map(str, range(1, count)):
                decisions = tuple(replace(each, probability=dice.random()) for each in outcome.decisions)
                copies = replace(case, id=name, patient=name), replace(outcome, id=name, decisions=decisions)
                cases.memory.save(Assessment(*copies, name, name, steps, {}))


def report(what: str, lap: Callable[[], float], laps: int) -> None:
    times = [lap() for _ in range(laps)]
    print(f"{what}: first {times[0]:.0f} ms, median {statistics.median(times):.0f}, slowest {max(times):.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path, help="filled if it is new, and timed if it is not")
    parser.add_argument("--cases", type=int, default=100_000)
    parser.add_argument("--laps", type=int, default=10)
    args = parser.parse_args()
    if not is_store(args.store):
        return fill(args.store, args.cases)

    with review_server(args.store, key=None) as url, sync_playwright() as playwright:

        def request() -> float:
            start = time.perf_counter()
            with urlopen(f"{url}/v1/reviews") as response:
                response.read()
            return 1000 * (time.perf_counter() - start)

        def load() -> float:
            page.goto("about:blank")
            page.goto(f"{url}/#/review", wait_until="commit")
            return page.evaluate("window.shown")

        report("GET /v1/reviews", request, args.laps)
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.add_init_script(f"window.shown = ({SHOWN})()")
        report("The page, from navigation to its rows", load, args.laps)
        print(f"Waiting: {page.inner_text('#waiting')}")


if __name__ == "__main__":
    main()
