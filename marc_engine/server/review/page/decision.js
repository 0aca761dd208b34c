// The form on which a clinician accepts or changes the decisions, and the reviews so far.

import { entries, json } from "./api.js";
import { card, el, facts, fill, number, problem, when, words } from "./dom.js";
import { draftOf } from "./draft.js";
import { optionText } from "./panel.js";

/** `prompts` has, for each of the entry's proposals, its `question`, and perhaps a `note`, a `label` and the `kind` of its answer. */
export function decisionCards(entry, prompts) {
  const path = `v1/reviews/${entry.key}`;
  const draft = draftOf(`review ${entry.key} ${entry.created}`);
  const start = draft.load();
  let known = entry.reviews.length;
  const missed = start && start.seen !== known;
  const standing = missed ? {} : (start?.decisions ?? { ...proposed(entry), ...entry.reviews.at(-1)?.decisions });
  const groups = entry.proposals.map((each, position) => group(each, prompts[position], standing[each.name]));
  const note = el("textarea", { rows: 2, maxLength: 10000, value: start?.note ?? "" });
  const reviewer = el("input", { required: true, maxLength: 200, value: start?.reviewer ?? sessionStorage.reviewer ?? "" });
  const save = el("button.primary");
  const status = el("div", { role: "status" }, missed && el("p.caution", "A review has come in since you began. Read it below, then choose again."));
  const history = el("div.history", historyCard(entry));

  const chosen = () => groups.map((each) => [...each.querySelectorAll(":checked, [type=text]")].map((input) => input.value).join("") || undefined);
  function typed() {
    const decisions = Object.fromEntries(chosen().map((value, position) => [entry.proposals[position].name, value]));
    return { reviewer: reviewer.value, decisions, note: note.value, seen: known };
  }
  function relabel() {
    const same = chosen().every((value, position) => value && value === entry.proposals[position].proposed);
    save.textContent = same ? "Accept" : "Save my decision";
  }
  function oninput() {
    relabel();
    draft.save(typed());
    status.querySelector(".saved")?.remove();
  }

  /** Shows the reviews that this page had missed. The note is kept, and the decisions must be chosen again. */
  async function catchUp() {
    const fresh = await json(path);
    if (fresh.successor) status.append(el("p", el("a", { href: `#/review/${fresh.versions.at(-1).key}` }, "Open the latest assessment")));
    if (fresh.reviews.length === known) return;
    known = fresh.reviews.length;
    for (const input of groups.flatMap((each) => [...each.querySelectorAll("input")])) Object.assign(input, input.type === "text" ? { value: "" } : { checked: false });
    oninput();
    status.append(el("p", "Read their review below, then choose again."));
    fill(history, historyCard(fresh));
    status.scrollIntoView({ block: "center" });
  }

  async function record() {
    const sent = typed();
    if (!chosen().every(Boolean)) throw new Error("choose at least one option");
    const { at } = await json(path, sent);
    const fresh = await json(path).catch(() => null); // The review is recorded, whatever becomes of this.
    const unchanged = JSON.stringify(sent) === JSON.stringify(typed());
    const crossed = fresh && fresh.reviews.at(-1).at !== at && el("p.problem", "Someone else reviewed this meanwhile: see below.");
    const { next } = entry.status === "automatic" ? entry : (fresh ?? entry);
    const onward = el("a", { href: next ? `#/review/${next}` : queueAddress() }, next ? "Next in the queue" : "Back to the queue");
    known = fresh?.reviews.length ?? known + 1;
    if (unchanged) draft.clear();
    else draft.save(typed());
    fill(status, unchanged ? el("p.saved", "Recorded. ", onward) : el("p.caution", "What you changed while it was being saved is not yet recorded."), crossed);
    if (fresh) fill(history, historyCard(fresh));
    entries({ limit: 1 }).catch(() => {});
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (save.ariaDisabled === "true") return;
    save.ariaDisabled = true;
    sessionStorage.reviewer = reviewer.value;
    try {
      await record();
    } catch (error) {
      fill(status, problem(error));
      if (error.status === 409) await catchUp().catch((failure) => status.append(problem(failure)));
    }
    save.ariaDisabled = false;
  }

  relabel();
  const fields = [el("label", "Note", note), el("div.sign", el("label", "Your name", reviewer), save)];
  return [el("form.card.decision", { onsubmit, oninput }, el("h2", "Your decision"), groups, fields, status), history];
}

/** The tab and page of the queue that were last open. */
export const queueAddress = () => sessionStorage.queue ?? "#/review";
const proposed = (entry) => Object.fromEntries(entry.proposals.map((each) => [each.name, each.proposed]));

/** For what should never have been stored as it is, such as a case under the wrong patient. */
export function withdrawalForm(entry) {
  const draft = draftOf(`withdrawal ${entry.key} ${entry.created}`);
  const start = draft.load();
  const reason = el("input", { required: true, maxLength: 10000, value: start?.reason ?? "" });
  const reviewer = el("input", { required: true, maxLength: 200, value: start?.reviewer ?? sessionStorage.reviewer ?? "" });
  const status = el("div");
  const typed = () => ({ reviewer: reviewer.value, reason: reason.value });
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await json(`v1/reviews/${entry.key}/withdrawal`, typed());
      draft.clear();
      entries({ limit: 1 }).catch(() => {});
      dispatchEvent(new HashChangeEvent("hashchange"));
    } catch (error) {
      fill(status, problem(error));
    }
  }
  const sign = el("div.sign", el("label", "Withdrawn by", reviewer), el("button", "Withdraw"));
  const effect = el("p.muted", "It leaves the queue, the patient's history and the reports. Its reviews are kept.");
  const form = el("form.stack", { onsubmit, oninput: () => draft.save(typed()) }, effect, el("label", "Reason", reason), sign, status);
  return el("details.card", { open: Boolean(start?.reason) }, el("summary", `Withdraw this ${entry.kind}`), form);
}

function group({ name, options, proposed }, { question, note, label = words, kind }, standing) {
  const several = kind === "several";
  const holds = (answer, value) => (several ? Boolean(answer?.includes(value)) : answer === value);
  function option(value) {
    const input = el("input", { type: several ? "checkbox" : "radio", name: `decision-${name}`, value, required: !several, checked: holds(standing, value) });
    return el("label.option", input, el("span", label(value), holds(proposed, value) && el("small", "proposed")));
  }
  if (!options.length) return el("label", question, el("input", { type: "text", required: true, maxLength: 500, value: standing ?? "" }));
  const list = el(options.length > 2 ? "div.options.long" : "div.options", options.map(option));
  return el("fieldset", el("legend", question), list, note && el("p.muted", note));
}

/** A decision in words. Options are stored as their letters. */
export function decisionText(entry, decision, lettered) {
  const options = entry.options ?? entry.verdict?.options;
  return options ? optionText(options, decision, lettered) : decision;
}

const differ = (one, other) => Object.entries(one.decisions).some(([name, decision]) => (other.decisions[name] ?? decision) !== decision);

/** Whether the reviewers differ, each in their latest review. */
export function disagree(reviews) {
  const latest = [...new Map(reviews.map((each) => [each.reviewer, each])).values()];
  return latest.some((each) => differ(each, reviews.at(-1)));
}

/** What the review at `position` did. To go back to what was proposed is no acceptance. */
export function deed(reviews, position = reviews.length - 1) {
  const [review, before] = [reviews[position], reviews[position - 1]];
  const reverses = before && differ(review, before);
  return { reverses, text: `${reverses ? "Reversed" : review.modified ? "Changed" : "Accepted"} by ${review.reviewer}` };
}

export function historyCard(entry) {
  const { reviews } = entry;
  const item = ({ at, decisions, note, threshold }, position) =>
    el(
      "li",
      el("div.spread", el("b", deed(reviews, position).text), el("time.muted", when(at))),
      facts(Object.entries(decisions).map(([name, decision]) => [name, decisionText(entry, decision)])),
      note && el("p.text.report", note),
      threshold && threshold[0] !== threshold[1] && el("p.muted", `It moved the threshold from ${number(threshold[0], 4)} to ${number(threshold[1], 4)}.`),
    );
  return reviews.length > 0 && card("Reviews, the latest first", dispute(reviews), el("ol", reviews.map(item).reverse()));
}

const dispute = (reviews) => disagree(reviews) && el("p.caution", "The reviewers disagree. The latest decision stands.");

/** A clinician's answer to a question, from the queue's row for it. It has no letter: the order may differ now. */
export function decidedCard(row, ...more) {
  const { reviewer, at, decisions, note, modified } = row.review;
  const panel = row.proposals[0].proposed;
  return el(
    "section.card.verdict.decided",
    el("h2", "A clinician has decided this question"),
    el("p.answer", decisionText(row, decisions.answer, false)),
    el("p", `${reviewer}, ${when(at)}. `, modified ? `The panel had answered: ${panel ? decisionText(row, panel, false) : "nothing"}.` : "The panel had answered the same."),
    note && el("p.text.report", note),
    dispute(row.reviews),
    el("p", el("a", { href: `#/review/${row.key}` }, "Open that review")),
    more,
  );
}
