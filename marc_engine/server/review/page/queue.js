// The list of what waits for review, what was not escalated, and what has been reviewed.

import { entries } from "./api.js";
import { el, heading, when, words } from "./dom.js";

const ENTRIES_SHOWN = 50;
const LISTS = {
  waiting: ["Waiting", "Most urgent first.", "Nothing is waiting for review."],
  automatic: ["Not escalated", "Newest first. You can overrule any of these.", "Nothing has passed without review."],
  reviewed: ["Reviewed", "Newest first.", "Nothing has been reviewed yet."],
  withdrawn: ["Withdrawn", "Newest first. No model sees these.", "Nothing has been withdrawn."],
};
export const REASONS = {
  withdrawn: "Withdrawn",
  overruled: "Reviewed before",
  corrected: "Changed evidence",
  outdated: "Changed history",
  unread: "Unread examination",
  unexamined: "No evidence",
  mismatch: "Another patient?",
  contradiction: "Contradiction",
  unreliable: "Doubtful finding",
  unchecked: "Not checked",
  undecided: "No decision",
  borderline: "Near 0.5",
  uncertainty: "High uncertainty",
  uncalibrated: "No threshold",
  deferred: "Deferred",
};

export async function queueScreen(query) {
  const status = query.get("status") ?? "waiting";
  const find = query.get("find") ?? "";
  const patient = query.get("patient") ?? "";
  const offset = Number(query.get("offset"));
  const page = await entries({ status, find, patient, offset, limit: ENTRIES_SHOWN });
  const found = patient ? `The cases of patient “${patient}”.` : find && `Everything stored for “${find}”.`;
  const [, order, nothing] = found ? [, found, "No case or patient has this id."] : LISTS[status];
  const turn = (text, to) => el("a.button", { href: address({ status, find, patient, offset: Math.max(to, 0) }) }, text);
  return [
    heading("Review"),
    el("div.spread.toolbar", tabs(found ? null : status, page.counts), search(find)),
    page.entries.length ? [el("p.muted", order), el("ol.queue", page.entries.map(row))] : el("p.card.empty", nothing),
    el("div.actions", offset > 0 && turn("Previous", offset - ENTRIES_SHOWN), page.more && turn("Next", offset + ENTRIES_SHOWN)),
  ];
}

export const address = (query) => `#/review?${new URLSearchParams(query)}`;

function tabs(current, counts) {
  const tab = ([status, [title]]) => {
    const properties = { href: address({ status }), ariaCurrent: status === current ? "page" : null };
    return el("a", properties, title, " ", status in counts && el("span.count", counts[status].toLocaleString()));
  };
  return el("nav.tabs", { ariaLabel: "Lists" }, Object.entries(LISTS).map(tab));
}

function search(find) {
  const hint = "Case or patient id";
  const input = el("input", { type: "search", value: find, placeholder: hint, ariaLabel: hint });
  function onsubmit(event) {
    event.preventDefault();
    location.hash = address({ find: input.value.trim() });
  }
  return el("form.search", { role: "search", onsubmit }, input, el("button", "Find"));
}

function row(entry) {
  const { kind, name, title, patient, review } = entry;
  const about = kind === "case" ? [name, [patient && `Patient ${patient}`, title]] : [title, ["Question"]];
  const decision = (each) => review?.decisions[each.name] ?? each.proposed ?? "none";
  const chips = entry.status === "withdrawn" ? el("span.chip", "Withdrawn") : review
    ? el("span.chip.good", `${review.modified ? "Changed" : "Accepted"} by ${review.reviewer}`)
    : entry.reasons.map((code) => el(code === "uncalibrated" ? "span.chip" : "span.chip.warn", REASONS[code]));
  return el(
    "li",
    el(
      "a",
      { href: `#/review/${entry.key}` },
      el("div", el("b.clamp", about[0]), el("span.muted.clamp", about[1].filter(Boolean).join(" · "))),
      el("div", entry.proposals.map((each) => el("span.clamp", el("span.muted", `${words(each.name)}: `), decision(each)))),
      el("div.chips", chips, entry.successor && el("span.chip", "Superseded")),
      el("time.muted", when(entry.created)),
    ),
  );
}
