// The Ask screen. It is built once, so a question and its verdict outlast a look at the queue.

import { entries, events } from "./api.js";
import { el, fill, heading, problem } from "./dom.js";
import { reasonsCard, specialistCard, titled, verdictCard } from "./panel.js";

const question = el("textarea", { rows: 4, required: true });
const options = el("textarea", { rows: 4, required: true });
const send = el("button.primary", "Ask the panel");
const stop = el("button", { type: "button", hidden: true }, "Stop");
const status = el("span.muted", { role: "status" });
const result = el("div.stack", { ariaLive: "polite" });
const specialists = el("div.pairs");
const form = el(
  "form.card",
  { onsubmit: ask },
  el("div.pairs", el("label", "Question", question), el("label", "Options, one on each line", options)),
  el("div.actions", send, stop, status),
);

export const askScreen = () => [
  heading("Ask the panel"),
  el("p.muted", "Each specialist answers, then checks its own reasoning. Where an answer may not pass alone, the panel defers to a clinician and says why."),
  el("div.stack", form, result, specialists),
];

/** Without "A." and "B)", if that is how every line begins. */
function optionList(text) {
  const lines = text.split("\n").map((line) => line.trim()).filter(Boolean);
  const label = (position) => new RegExp(`^\\(?${String.fromCharCode(65 + (position % 26))}[.):]\\s+`, "i");
  const lettered = lines.every((line, position) => label(position).test(line));
  return lettered ? lines.map((line, position) => line.replace(label(position), "")) : lines;
}

async function ask(event) {
  event.preventDefault();
  if (!stop.hidden) return;
  const body = { question: question.value, options: optionList(options.value), stream: true };
  const cards = new Map();
  const aborter = new AbortController();
  stop.onclick = () => aborter.abort();
  busy(true, "The specialists are reading the question…");
  fill(result);
  fill(specialists);
  try {
    for await (const step of events("v1/panel", body, aborter.signal)) {
      for (const each of step.verdict?.specialists ?? [step.specialist]) {
        cards.set(each.specialty, specialistCard(each, body.options, step.stage === "diagnosis"));
      }
      fill(specialists, [...cards.values()]);
      status.textContent = `${cards.size} answered so far…`;
      if (step.verdict) await showVerdict(step);
    }
  } catch (error) {
    fill(result, aborter.signal.aborted ? el("p.muted", "Stopped.") : problem(error));
  }
  busy(false, "");
}

async function showVerdict({ id, verdict, grounds }) {
  const link = el("div");
  fill(result, verdictCard(verdict, grounds, link), verdict.deferred && reasonsCard("Why it is deferred", titled(grounds.reasons)));
  const entry = (await entries({ find: id }).catch(() => null))?.entries[0]; // Asking needs no secret, but this does.
  fill(link, entry && el("a", { href: `#/review/${entry.key}` }, "Review this answer"));
}

function busy(working, message) {
  send.ariaDisabled = working;
  stop.hidden = !working;
  status.textContent = message;
}
