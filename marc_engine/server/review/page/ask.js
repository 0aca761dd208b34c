// The Ask screen. It is built once, so a question and its verdict outlast a look at the queue.

import { base64, entries, events, json } from "./api.js";
import { decidedCard } from "./decision.js";
import { capital, el, fill, heading, problem } from "./dom.js";
import { draftOf } from "./draft.js";
import { reasonsCard, specialistCard, titled, verdictCard } from "./panel.js";

const draft = draftOf("question");
const question = el("textarea", { rows: 5, required: true, placeholder: "Type it, or paste it with its lettered options", value: draft.load()?.question ?? "" });
const options = el("textarea", { rows: 5, placeholder: "Leave this empty if they are in the question, or if it has none", value: draft.load()?.options ?? "" });
const KINDS = { choice: "One letter", several: "One or more letters", number: "A number", text: "A short text" };
const kind = el("select", Object.entries({ "": "Automatic", ...KINDS }).map(([value, text]) => el("option", { value, selected: value === draft.load()?.kind }, text)));
const unit = el("input", { maxLength: 40, placeholder: "As in mL/min", value: draft.load()?.unit ?? "" });
const images = el("input", { type: "file", multiple: true, accept: "image/*" });
const detach = el("button", { type: "button", hidden: true, onclick: () => ((images.value = ""), oninput()) }, "Remove the images");
const send = el("button.primary", "Ask the panel");
const stop = el("button", { type: "button", hidden: true }, "Stop");
const status = el("span.muted", { role: "status" });
const preview = el("div.preview");
const result = el("div.stack", { ariaLive: "polite" });
const specialists = el("div.pairs");
const form = el(
  "form.card",
  { onsubmit, oninput },
  el("div.pairs", el("label", "Question", question), el("label", "Options, one on each line", options)),
  el("div.pairs", el("label", "Kind of answer", kind), el("label", "Unit, for a number", unit)),
  el("label", "Images, for a model that can see", images),
  preview,
  el("div.actions", send, stop, detach, status),
);
const typed = () => ({ question: question.value, options: options.value, kind: kind.value || null, unit: unit.value.trim() || null });
const isTyped = (sent) => JSON.stringify(sent) === JSON.stringify(typed());
let pause;

export function askScreen() {
  oninput();
  return [
    heading("Ask the panel"),
    el("p.muted", "Each specialist gives its own answer. Where the panel's may not pass alone, it defers to a clinician and says why."),
    el("div.stack", form, result, specialists),
  ];
}

function oninput() {
  draft.save(typed());
  detach.hidden = !images.files.length;
  result.querySelector(".decided")?.remove(); // It was for the question as it stood.
  clearTimeout(pause);
  if (!question.value.trim()) return void fill(preview);
  pause = setTimeout(() => understand({ quiet: true }).catch(() => {}), 300); // The preview names the fault.
}

/** The server's reading of what is typed, which is shown for a check. */
async function understand(how) {
  const sent = typed();
  const show = (...content) => isTyped(sent) && fill(preview, content);
  try {
    const { left_out, ...asked } = await json("v1/questions/parse", sent, how);
    show(
      el("h2", "Check what the panel is asked"),
      el("p.text", asked.question),
      asked.options.length > 0 && el("ol", { type: "A" }, asked.options.map((option) => el("li", option))),
      el("p.muted", `The answer: ${KINDS[asked.kind].toLowerCase()}${asked.unit ? `, in ${asked.unit}` : ""}.`),
      left_out && el("p.text.caution", `Left out, since it would give the answer away: ${left_out}`),
    );
    return asked;
  } catch (error) {
    show(how?.quiet && error.status === 400 && el("p.muted", `${capital(error.message)}.`));
    throw error;
  }
}

async function onsubmit(event) {
  event.preventDefault();
  clearTimeout(pause);
  await working(async (signal) => {
    const sent = typed();
    const asked = await understand({ signal });
    const files = await Promise.all([...images.files].map(async (file) => `data:;base64,${await base64(file)}`));
    if (files.length) return ask({ ...asked, images: files }, signal);
    // Asking needs no secret, but this does.
    const { entry } = await json("v1/questions/decision", asked, { signal, quiet: true }).catch(() => ({}));
    if (!entry) return ask(asked, signal);
    if (!isTyped(sent)) return;
    const again = el("button", { onclick: () => working((signal) => ask(asked, signal)) }, "Ask the panel again");
    fill(result, decidedCard(entry, el("div.actions", again)));
  });
}

async function working(work) {
  if (!stop.hidden) return;
  const aborter = new AbortController();
  stop.onclick = () => aborter.abort();
  busy(true, "Reading the question…");
  fill(result);
  fill(specialists);
  await work(aborter.signal).catch((error) => fill(result, aborter.signal.aborted ? el("p.muted", "Stopped.") : problem(error)));
  busy(false, "");
}

const isChecking = ({ stage, mode }) => stage === "diagnosis" && mode !== "vote";

async function ask(asked, signal) {
  const stages = new Map();
  const show = (note) => fill(specialists, [...stages.values()].map((each) => specialistCard(each.specialist, asked.options, each.mode, note(each))));
  try {
    for await (const step of events("v1/panel", { ...asked, stream: true }, signal)) {
      if (step.verdict) return showVerdict(step);
      stages.set(`${step.specialist.specialty} ${step.specialist.model}`, step);
      show((step) => isChecking(step) && el("p.muted", "Checking its reasoning…"));
      status.textContent = `${stages.size} answered so far…`;
    }
  } catch (error) {
    const cause = signal.aborted ? "Stopped" : "Interrupted";
    show((step) => el("p.caution", `${cause} before ${isChecking(step) ? "its reasoning was checked" : "the verdict"}.`));
    throw error;
  }
}

function showVerdict({ id, verdict, grounds }) {
  const link = el("div");
  fill(result, verdictCard(verdict, grounds, link), verdict.deferred && reasonsCard("Why it is deferred", titled(grounds.reasons)));
  fill(specialists, verdict.specialists.map((each) => specialistCard(each, verdict.options, verdict.mode)));
  entries({ find: id }).then(
    ({ entries: [entry] }) => fill(link, entry && el("a", { href: `#/review/${entry.key}` }, "Review this answer")),
    () => fill(link, el("a", { href: "#/review" }, "Find this answer under Review")),
  );
}

function busy(working, message) {
  send.ariaDisabled = working;
  stop.hidden = !working;
  status.textContent = message;
}
