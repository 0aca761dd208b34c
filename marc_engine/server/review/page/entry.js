// The review screen: one case or question, with all that a decision rests on.

import { call, entries, json } from "./api.js";
import { decidedCard, decisionCards, historyCard, queueAddress, withdrawalForm } from "./decision.js";
import { card, el, facts, fill, gauge, heading, number, problem, when } from "./dom.js";
import { optionText, reasonsCard, specialistCard, titled, verdictCard } from "./panel.js";
import { address, decisions, marks, REASONS } from "./queue.js";

export async function entryScreen(key) {
  const entry = await json(`v1/reviews/${key}`);
  const { title, reasons, evidence, aside, prompts } = (entry.kind === "case" ? caseParts : questionParts)(entry);
  const correct = entry.kind === "case" && el("div.actions", el("a.button", { href: `#/case/${key}` }, "Correct this case"));
  const closed = entry.withdrawal || entry.successor;
  const actions = closed ? el("div.history", historyCard(entry)) : [decisionCards(entry, prompts), correct, withdrawalForm(entry)];
  return [
    el("div.spread", el("a.back", { href: queueAddress() }, "← Queue"), entry.next && el("a.back", { href: `#/review/${entry.next}` }, "Next →")),
    el("div.spread", heading(title), el("time.muted", when(entry.created))),
    entry.withdrawal && el("p.problem", `Withdrawn by ${entry.withdrawal.reviewer}: ${entry.withdrawal.reason}`),
    entry.successor && el("p.problem", "This has been superseded. ", link(entry.versions.at(-1).key, "Open the latest assessment")),
    el("div.columns", el("div.stack", entry.decided && entry.decided.key !== key && decidedCard(entry.decided), why(reasons), evidence), el("div.stack", aside, actions, versions(entry))),
  ];
}

const link = (key, text) => el("a", { href: `#/review/${key}` }, text);

/** The case's other evidence. Its reviews are shown with it, and never as this entry's. */
function versions(entry) {
  const others = entry.versions.filter(({ version }) => version !== entry.version);
  const reviewed = ({ reviews }) => (reviews.length ? `reviewed by ${reviews.at(-1).reviewer}` : "not reviewed");
  const item = (each) => el("p", link(each.key, `Version ${each.version}`), `, ${when(each.created)}: ${reviewed(each)}`);
  return others.length > 0 && card(`This is version ${entry.version} of the case`, others.map(item));
}

function why(reasons) {
  if (!reasons.length) return card("Not escalated", el("p", "This passed without review. You can still overrule it."));
  return reasonsCard("Why it was escalated", reasons.map((each) => ({ title: REASONS[each.code], ...each })));
}

function questionParts({ question, unit, images, verdict, grounds, setup }) {
  const { kind = "choice" } = verdict;
  return {
    title: "Question",
    reasons: titled(grounds.reasons),
    evidence: [
      card("Asked", el("p.text", question), unit && el("p.muted", `The answer is wanted in ${unit}.`), images?.length > 0 && el("p.caution", "The panel was also shown images, which are not stored. Look at them before you decide.")),
      verdictCard(verdict, grounds),
      verdict.specialists.map((each) => specialistCard(each, verdict.options, verdict.mode)),
      setup && el("details.card.trace", el("summary", "The models"), setup.map((each) => facts(Object.entries(each)))),
    ],
    prompts: [{ question: { choice: "Which answer is right?", several: "Which options are right?" }[kind] ?? "What is the right answer?", kind, label: (letter) => optionText(verdict.options, letter) }],
  };
}

function caseParts(entry) {
  const { case: patient, outcome } = entry;
  const { uncertainty, reasoning, cut } = outcome;
  const who = [patient.patient, patient.age != null && `${patient.age} years`, patient.sex].filter(Boolean);
  const given = [["patient", who.join(" · ")], ["date", patient.date], ...Object.entries(patient.clinical)];
  const steps = Object.entries(reasoning).map(([name, text]) => [name, cut.includes(name) ? `${text}… (cut off)` : text]);
  const caution = steps.length ? "A language model can state things that are not in the case." : "It gave none.";
  return {
    title: `Case ${patient.id}`,
    reasons: outcome.reasons,
    evidence: [
      card("Clinical information", facts([...given, ["request", patient.request]]) || el("p.muted", "None was given.")),
      patient.examinations.map((each, position) => examinationCard(entry, each, position)),
      patient.patient && visitsCard(entry, patient.patient),
      card("The model's reasoning", facts(steps), el("p.muted", caution), trace(entry)),
    ],
    aside: el(
      "section.card.uncertainty",
      el("h2", "Uncertainty"),
      gauge("Findings unsure", uncertainty.confidence),
      gauge("Findings conflict", uncertainty.conflict),
      gauge("Reasoning drifts", uncertainty.coherence),
      el("div.total", gauge("Total", uncertainty.total)),
      outcome.error_chance != null && el("div.total", gauge("Chance of an error", outcome.error_chance)),
      el("p.muted", outcome.threshold == null ? "No threshold applied." : `The threshold was ${number(outcome.threshold, 3)}.`),
    ),
    prompts: outcome.decisions.map(({ definition, probability, raw_probability }) => ({
      question: definition.question,
      note: probability != null && `The model gives “${definition.positive}” a ${raw_probability == null ? "" : "calibrated "}probability of ${number(probability)}.`,
    })),
  };
}

function visitsCard(entry, patient) {
  const list = el("div");
  const visit = (row) =>
    el(
      "li",
      el("div.spread", el("b", row.date ?? "Undated", " · ", row.key === entry.key ? "this case" : link(row.key, row.name)), el("div.chips", marks(row))),
      row.findings.map(({ modality, text }) => el("p.text", el("span.muted", `${modality.toUpperCase()}: `), text)),
      !row.review && el("p.muted", "Proposed by the model:"),
      decisions(row),
    );
  entries({ patient, limit: 10 })
    .then((page) => [el("ol", page.entries.map(visit)), page.more && el("p.muted", "These are the latest 10.")], problem)
    .then((content) => fill(list, content));
  return el("section.card.visits", el("h2", "The patient's visits, the latest first"), list, el("a.more", { href: address({ patient }) }, "All cases of this patient"));
}

function examinationCard(entry, examination, position) {
  const finding = entry.outcome.findings.find((each) => each.examination === position);
  const exhibits = entry.exhibits.filter((each) => each.examination === position);
  const name = examination.modality.toUpperCase();
  const source = { given: "Finding as submitted", specialist: "Read by a specialist model", ready: "Read by a ready reader" }[finding?.source];
  return el(
    "section.card.examination",
    el("div.spread", el("h2", name), finding ? el("span.muted", source) : el("span.chip.warn", "Not read")),
    exhibits.map(({ part, media_type }) => {
      const file = exhibits.length === examination.files.length ? examination.files[part].split("/").at(-1) : name;
      return figure(`v1/reviews/${entry.key}/examinations/${position}?part=${part}`, media_type, name, file);
    }),
    !finding && examination.finding && report(examination.finding),
    examination.text && examination.text !== finding?.text && report(examination.text),
    finding && [
      el("p.lead", finding.text),
      finding.measurements && el("p", `Measured: ${finding.measurements}.`),
      finding.unseen && el("p", `Not assessed: ${finding.unseen}.`),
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
function figure(path, mediaType, name, file) {
  const holder = el("figure");
  async function load() {
    const response = await call(path);
    if (mediaType.startsWith("text/")) return report(await response.text());
    const src = URL.createObjectURL(await response.blob());
    addEventListener("hashchange", () => URL.revokeObjectURL(src), { once: true });
    if (!mediaType.startsWith("image/")) return el("a", { href: src, download: file }, `Download ${file}`);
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
