// The form on which a clinician accepts or changes the decisions, and the reviews so far.

import { entries, json } from "./api.js";
import { card, el, facts, fill, number, problem, when, words } from "./dom.js";

/** `prompts` has, for each of the entry's proposals, its `question`, and perhaps a `note` and a `label`. */
export function decisionCards(entry, prompts) {
  const path = `v1/reviews/${entry.key}`;
  const groups = entry.proposals.map((each, position) => group(each, prompts[position], entry.reviews.at(-1)));
  const note = el("textarea", { rows: 2, maxLength: 10000 });
  const reviewer = el("input", { required: true, maxLength: 200, value: sessionStorage.reviewer ?? "" });
  const save = el("button.primary");
  const status = el("div", { role: "status" });
  const history = el("div.history");
  let known = entry.reviews.length;

  const chosen = () => groups.map((each) => each.querySelector(":checked")?.value);
  function relabel() {
    const same = chosen().every((value, position) => value && value === entry.proposals[position].proposed);
    save.textContent = same ? "Accept" : "Save my decision";
  }

  /** Shows the reviews that this page had missed. The note is kept, and the decisions must be chosen again. */
  async function catchUp() {
    const { reviews } = await json(path);
    if (reviews.length === known) return;
    known = reviews.length;
    for (const input of groups.flatMap((each) => [...each.querySelectorAll("input")])) input.checked = false;
    relabel();
    status.append(el("p", "Read their review below, then choose again."));
    fill(history, historyCard(reviews));
    status.scrollIntoView({ block: "center" });
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (save.ariaDisabled === "true") return;
    save.ariaDisabled = true;
    sessionStorage.reviewer = reviewer.value;
    const decisions = Object.fromEntries(chosen().map((value, position) => [entry.proposals[position].name, value]));
    try {
      await json(path, { reviewer: reviewer.value, decisions, note: note.value, seen: known });
      const [{ reviews }, { entries: [next] }] = await Promise.all([json(path), entries({ limit: 1 })]);
      const crossed = reviews.length > known + 1 && el("p.problem", "Someone else reviewed this meanwhile: see below.");
      const onward = el("a", { href: next ? `#/review/${next.key}` : "#/review" }, next ? "Next in the queue" : "Back to the queue");
      known = reviews.length;
      fill(status, el("p.saved", "Recorded. ", onward), crossed);
      fill(history, historyCard(reviews));
    } catch (error) {
      fill(status, problem(error));
      if (error.status === 409) await catchUp().catch((failure) => status.append(problem(failure)));
    }
    save.ariaDisabled = false;
  }

  relabel();
  const fields = [el("label", "Note", note), el("div.sign", el("label", "Your name", reviewer), save)];
  return [
    el("form.card.decision", { onsubmit, onchange: relabel }, el("h2", "Your decision"), groups, fields, status),
    fill(history, historyCard(entry.reviews)),
  ];
}

/** For what should never have been stored as it is, such as a case under the wrong patient. */
export function withdrawalForm(entry) {
  const reason = el("input", { required: true, maxLength: 10000 });
  const reviewer = el("input", { required: true, maxLength: 200, value: sessionStorage.reviewer ?? "" });
  const status = el("div");
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await json(`v1/reviews/${entry.key}/withdrawal`, { reviewer: reviewer.value, reason: reason.value });
      await entries({ limit: 1 });
      dispatchEvent(new HashChangeEvent("hashchange"));
    } catch (error) {
      fill(status, problem(error));
    }
  }
  const sign = el("div.sign", el("label", "Withdrawn by", reviewer), el("button", "Withdraw"));
  const effect = el("p.muted", "It leaves the queue, the patient's history and the reports. Its reviews are kept.");
  const form = el("form.stack", { onsubmit }, effect, el("label", "Reason", reason), sign, status);
  return el("details.card", el("summary", `Withdraw this ${entry.kind}`), form);
}

function group({ name, options, proposed }, { question, note, label = words }, review) {
  const standing = review?.decisions[name] ?? proposed;
  function option(value) {
    const input = el("input", { type: "radio", name: `decision-${name}`, value, required: true, checked: value === standing });
    return el("label.option", input, el("span", label(value), value === proposed && el("small", "proposed")));
  }
  const list = el(options.length > 2 ? "div.options.long" : "div.options", options.map(option));
  return el("fieldset", el("legend", question), list, note && el("p.muted", note));
}

export function historyCard(reviews) {
  const item = ({ reviewer, at, decisions, note, modified, threshold }) =>
    el(
      "li",
      el("div.spread", el("b", `${modified ? "Changed" : "Accepted"} by ${reviewer}`), el("time.muted", when(at))),
      facts(Object.entries(decisions)),
      note && el("p.text.report", note),
      threshold && threshold[0] !== threshold[1] && el("p.muted", `It moved the threshold from ${number(threshold[0], 4)} to ${number(threshold[1], 4)}.`),
    );
  return reviews.length > 0 && card("Reviews, the latest first", el("ol", reviews.map(item).reverse()));
}
