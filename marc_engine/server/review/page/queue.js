// The list of what waits for review, what was not escalated, and what has been reviewed.

import { call, entries } from "./api.js";
import { decisionText, deed, disagree } from "./decision.js";
import { el, fill, heading, number, problem, when, words } from "./dom.js";

const ENTRIES_SHOWN = 50;
const LISTS = {
  waiting: [
    "Waiting",
    "Cases come by urgency: the highest of each decision's severity times its probability, which counts as 1 where evidence is unread, doubtful or contradictory. Questions follow, the least sure first.",
    "Nothing is waiting for review.",
  ],
  automatic: ["Not escalated", "Newest first. You can overrule any of these.", "Nothing has passed without review."],
  reviewed: ["Reviewed", "The latest review first.", "Nothing has been reviewed yet."],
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
  const found = patient ? `The visits of patient “${patient}”, the latest first.` : find && `Everything stored that holds “${find}”.`;
  const [, order, nothing] = found ? [, found, "No id or question holds this."] : LISTS[status];
  if (!patient) sessionStorage.queue = `#/review${query.size ? `?${query}` : ""}`;
  const turn = (text, to) => el("a.button", { href: address({ status, find, patient, offset: Math.max(to, 0) }) }, text);
  return [
    heading("Review"),
    el("div.spread.toolbar", tabs(found ? null : status, page.counts), search(find)),
    page.entries.length ? [el("p.muted", order), el("ol.queue", page.entries.map((each) => row(each, patient)))] : el("div.card.empty", el("p", nothing), !found && status === "waiting" && arrivals()),
    el("div.actions", offset > 0 && turn("Previous", offset - ENTRIES_SHOWN), page.more && turn("Next", offset + ENTRIES_SHOWN)),
    exports(),
  ];
}

export const address = (query) => `#/review?${new URLSearchParams(query)}`;

function arrivals() {
  const ways = [el("a", { href: "#/case" }, "Enter a new case"), ", run ", el("code", "marc case FILE"), " on this store, or post one to ", el("code", "/v1/cases")];
  return el("p", ways, ". It waits here if it needs a clinician, and so does a question that the panel defers.");
}

/** The file is fetched, not linked, because the request must carry the API key. */
function exports() {
  const status = el("div", { role: "status" });
  async function download(format) {
    fill(status, el("span.muted", "Exporting…"));
    try {
      const href = URL.createObjectURL(await (await call(`v1/audit?format=${format}`)).blob());
      el("a", { href, download: `marc-reviews.${format}` }).click();
      addEventListener("hashchange", () => URL.revokeObjectURL(href), { once: true });
      fill(status);
    } catch (error) {
      fill(status, problem(error));
    }
  }
  const button = (format, text) => el("button", { onclick: () => download(format) }, text);
  return el("div.actions.exports", el("span.muted", "Every review and withdrawal, for an audit:"), button("csv", "Export CSV"), button("jsonl", "Export JSON Lines"), status);
}

function tabs(current, counts) {
  const tab = ([status, [title]]) => {
    const properties = { href: address({ status }), ariaCurrent: status === current ? "page" : null };
    return el("a", properties, title, " ", status in counts && el("span.count", counts[status].toLocaleString()));
  };
  return el("nav.tabs", { ariaLabel: "Lists" }, Object.entries(LISTS).map(tab));
}

function search(find) {
  const hint = "Part of an id, or a question's words";
  const input = el("input", { type: "search", value: find, placeholder: hint, ariaLabel: hint });
  function onsubmit(event) {
    event.preventDefault();
    location.hash = address({ find: input.value.trim() });
  }
  return el("form.search", { role: "search", onsubmit }, input, el("button", "Find"));
}

/** The decisions that stand: a clinician's, or else those proposed. */
export function decisions(entry) {
  function line({ name, proposed }) {
    const decision = entry.review?.decisions[name] ?? proposed;
    return el("p", el("span.muted", `${words(name)}: `), decision ? decisionText(entry, decision) : "none");
  }
  return el("div.decisions", entry.proposals.map(line));
}

export function marks({ status, review, reviews, reasons, successor }) {
  const superseded = successor && el("span.chip", "Superseded");
  if (status === "withdrawn") return [el("span.chip", "Withdrawn"), superseded];
  if (!review) return reasons.length ? reasons.map((code) => el(code === "uncalibrated" ? "span.chip" : "span.chip.warn", REASONS[code])) : el("span.chip", "Not reviewed");
  const { reverses, text } = deed(reviews, reviews.findLastIndex((each) => each.at === review.at));
  const disputed = disagree(reviews) && el("span.chip.warn", "Reviewers disagree");
  return [el(reverses || disputed ? "span.chip.warn" : "span.chip.good", text), disputed, superseded];
}

function row(entry, byVisit) {
  const { kind, name, title, patient, review, status, urgency } = entry;
  const about = kind === "case" ? [name, [patient && `Patient ${patient}`, title]] : [title, ["Question"]];
  const at = status === "reviewed" ? review.at : entry.created;
  const time = byVisit ? el("time", entry.date ?? "Undated") : el("time", { dateTime: at }, when(at));
  return el(
    "li",
    el(
      "a",
      { href: `#/review/${entry.key}` },
      el("div", el("b.clamp", about[0]), el("span.muted", about[1].filter(Boolean).join(" · "))),
      decisions(entry),
      el("div.chips", marks(entry)),
      el("div.muted", time, status === "waiting" && kind === "case" && el("p", `Urgency ${number(urgency)}`)),
    ),
  );
}
