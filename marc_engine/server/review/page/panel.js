// A panel's verdict and its specialists, as the Ask and Review screens both show them.

import { el, facts, gauge, number, words } from "./dom.js";

/** An answer with the texts of its options, if the question has any. */
export function optionText(options, answer, lettered = true) {
  const option = (letter) => (lettered ? `${letter}. ` : "") + options[letter.charCodeAt(0) - 65];
  return options.length ? [...answer].map(option).join("; ") : answer;
}

const DEFERRALS = {
  no_answer: "No answer",
  no_confidence: "No confidence",
  out_of_scope: "Outside the calibrator's scope",
  risk: "Risk not kept",
  threshold: "Low confidence",
};

export const titled = (reasons) => reasons.map(({ code, text }) => ({ title: DEFERRALS[code] ?? words(code), text }));

export function reasonsCard(heading, reasons) {
  const withCommands = (text) => text.split(/`(marc [^`]+)`/).map((part, at) => (at % 2 ? el("code", part) : part));
  const item = ({ title, text }) => el("li", el("b", `${title}. `), withCommands(text));
  return el("section.card.why", el("h2", heading), el("ul", reasons.map(item)));
}

/** `grounds` is the server's account of the verdict in words. */
export function verdictCard(verdict, grounds, ...more) {
  const { answer, options, calibrated, deferred, threshold, answer_set } = verdict;
  return el(
    "section.card.verdict",
    el("div.spread", el("h2", "The panel's answer"), deferred && el("span.chip.warn", "Deferred to a clinician")),
    el("p.answer", answer ? optionText(options, answer) : "No answer"),
    el("p", grounds.basis),
    gauge("Fused confidence", verdict.confidence, 3),
    !calibrated && el("p.muted", "This confidence is uncalibrated: it is not the chance of being right."),
    facts([
      ["threshold", threshold == null ? null : number(threshold, 3)],
      ["answer_set", answer_set && `${answer_set.join(", ") || "None"}: what the calibrator cannot rule out`],
    ]),
    more,
  );
}

export function specialistCard(specialist, options, mode, note) {
  const { specialty, model, answer, confidence, explanation, s_score, letters_before, reply, thinking, order, cut } = specialist;
  const checks = specialist.checks.filter((check) => check.consistent != null);
  const thoughtCut = cut.some((name) => name.endsWith(".thinking"));
  const replyCut = cut.filter((name) => /^(diagnosis|letters)\.(?!thinking$)/.test(name)).map((name) => name.split(".")[1]);
  const checksCut = cut.some((name) => !/^(diagnosis|letters)\./.test(name));
  const moment = mode === "fast" ? (thinking ? ", after thinking" : "") : ", before reasoning";
  const shown = [...(order ?? "")].sort();
  const rotated = mode === "fast" && order && shown.join("") !== order && `Its ${shown.join(", ")} are the question's ${[...order].join(", ")}.`;
  return el(
    "section.card.specialist",
    el("div.spread", el("h2", words(specialty)), model && el("span.muted", model)),
    el("p.lead", answer ? optionText(options, answer) : "No answer"),
    explanation && el("p", explanation, replyCut.includes("explanation") && "… (cut off)"),
    letters_before && el("div.letters", el("p.muted", `Letter probabilities${moment}`), Object.keys(letters_before).sort().map((letter) => gauge(letter, letters_before[letter]))),
    confidence != null && gauge("Stated confidence", confidence),
    s_score != null && gauge("After its checks", s_score),
    checks.length > 0 && el("div.checks", checks.map(checkRow)),
    checksCut && el("p.muted", "A check or its answer was cut off at the length limit."),
    thinking && whole("Its thought", thinking, thoughtCut, rotated),
    reply && whole("Its whole reasoning", reply, replyCut.length > 0, replyCut.length > 0 && `Cut off at the length limit: ${replyCut.map(words).join(", ")}.`),
    note,
  );
}

function whole(title, text, isCut, note) {
  return el("details.trace", el("summary", title, " ", isCut && el("span.chip.warn", "Cut off")), note && el("p.muted", note), el("p.text", text.trim()));
}

function checkRow(check) {
  const mark = check.consistent ? el("span.chip.good", "Agrees") : el("span.chip.warn", "Differs");
  return el(
    "details",
    el("summary", mark, el("span", check.question)),
    el("p", el("b", "Asked afresh: "), check.independent ?? "no answer"),
    el("p", el("b", "From its explanation: "), check.reference ?? "no answer"),
    check.evidence && el("p", el("b", "From the corpus: "), check.evidence),
  );
}
