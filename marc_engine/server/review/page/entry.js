// The review screen: one case or question, with all that a decision rests on.

import { call, json } from "./api.js";
import { decisionCards } from "./decision.js";
import { card, el, facts, fill, gauge, heading, number, problem, when } from "./dom.js";
import { optionText, reasonsCard, specialistCard, titled, verdictCard } from "./panel.js";
import { address, REASONS } from "./queue.js";

export async function entryScreen(key) {
  const entry = await json(`v1/reviews/${key}`);
  const { title, reasons, evidence, aside, prompts } = (entry.kind === "case" ? caseParts : questionParts)(entry);
  return [
    el("a.back", { href: "#/review" }, "← Queue"),
    el("div.spread", heading(title), el("time.muted", when(entry.created))),
    entry.status === "replaced" && el("p.problem", "This case has been assessed again. Find its id for the latest."),
    el("div.columns", el("div.stack", why(reasons), evidence), el("div.stack", aside, decisionCards(entry, prompts))),
  ];
}

function why(reasons) {
  if (!reasons.length) return card("Not escalated", el("p", "This passed without review. You can still overrule it."));
  return reasonsCard("Why it was escalated", reasons.map((each) => ({ title: REASONS[each.code], ...each })));
}

function questionParts({ question, verdict, grounds }) {
  return {
    title: "Question",
    reasons: titled(grounds.reasons),
    evidence: [
      card("Asked", el("p.text", question)),
      verdictCard(verdict, grounds),
      verdict.specialists.map((each) => specialistCard(each, verdict.options)),
    ],
    prompts: [{ question: "Which answer is right?", label: (letter) => optionText(verdict.options, letter) }],
  };
}

function caseParts(entry) {
  const { case: patient, outcome } = entry;
  const { uncertainty, reasoning, cut } = outcome;
  const who = [patient.patient, patient.age != null && `${patient.age} years`, patient.sex].filter(Boolean);
  const given = [["patient", who.join(" · ")], ["date", patient.date], ...Object.entries(patient.clinical)];
  const steps = Object.entries(reasoning).map(([name, text]) => [name, cut.includes(name) ? `${text}… (cut off)` : text]);
  const caution = steps.length ? "A language model can state things that are not in the case." : "It gave none.";
  const others = patient.patient && el("a.more", { href: address({ find: patient.patient }) }, "All cases of this patient");
  return {
    title: `Case ${patient.id}`,
    reasons: outcome.reasons,
    evidence: [
      card("Clinical information", facts([...given, ["request", patient.request]]) || el("p.muted", "None was given."), others),
      patient.examinations.map((each, position) => examinationCard(entry, each, position)),
      card("The model's reasoning", facts(steps), el("p.muted", caution), trace(entry)),
    ],
    aside: el(
      "section.card.uncertainty",
      el("h2", "Uncertainty"),
      gauge("Findings unsure", uncertainty.confidence),
      gauge("Findings conflict", uncertainty.conflict),
      gauge("Reasoning drifts", uncertainty.coherence),
      el("div.total", gauge("Total", uncertainty.total)),
      el("p.muted", outcome.threshold == null ? "No threshold applied." : `The threshold was ${number(outcome.threshold, 3)}.`),
    ),
    prompts: outcome.decisions.map(({ definition, probability }) => ({
      question: definition.question,
      note: probability != null && `The model gives “${definition.positive}” a probability of ${number(probability)}.`,
    })),
  };
}

function examinationCard(entry, examination, position) {
  const finding = entry.outcome.findings.find((each) => each.examination === position);
  const exhibit = entry.exhibits.find((each) => each.examination === position);
  const name = examination.modality.toUpperCase();
  const source = { given: "Finding as submitted", specialist: "Read by a specialist model" }[finding?.source];
  return el(
    "section.card.examination",
    el("div.spread", el("h2", name), finding ? el("span.muted", source) : el("span.chip.warn", "Not read")),
    exhibit && figure(`v1/reviews/${entry.key}/examinations/${position}`, exhibit.media_type, name),
    examination.text && examination.text !== finding?.text && report(examination.text),
    finding && [
      el("p.lead", finding.text),
      el("div.gauges", gauge("Weight", finding.weight), gauge(`${confidenceKind(finding)} confidence`, finding.confidence), finding.conflict != null && gauge("Conflict", finding.conflict)),
      [...finding.warnings, ...finding.notes].map((text) => el("p.muted", text)),
    ],
  );
}

function confidenceKind({ source, confidence, raw_confidence }) {
  if (source === "given") return "Submitted";
  return confidence === raw_confidence ? "Uncalibrated" : "Calibrated";
}

const report = (text) => el("p.text.report", { tabIndex: 0 }, text);

/** A file is fetched, not linked, because the request must carry the API key. */
function figure(path, mediaType, name) {
  const holder = el("figure");
  async function load() {
    const response = await call(path);
    if (!mediaType.startsWith("image/")) return report(await response.text());
    const src = URL.createObjectURL(await response.blob());
    addEventListener("hashchange", () => URL.revokeObjectURL(src), { once: true });
    const image = el("img", { src, alt: `The ${name} examination` });
    return el("a", { href: src, target: "_blank", title: "Open at full size" }, image);
  }
  load().catch(problem).then((content) => fill(holder, content));
  return holder;
}

function trace({ steps, setup }) {
  const step = ({ agent, given, result }) => el("li", el("b", agent), el("p.text.muted", given), el("p.text", result));
  return el("details.trace", el("summary", "Every step, and the models"), el("ol", steps.map(step)), facts(Object.entries(setup)));
}
