// The form for a new case, and for the correction of a stored one.

import { base64, call, entries, json } from "./api.js";
import { card, el, fill, heading, problem, words } from "./dom.js";
import { draftOf } from "./draft.js";

const CLINICAL = ["history", "symptoms", "treatment", "indication"];
const BLANK = { examinations: [{}], tasks: [], clinical: {} };
/** The forms that are not yet sent. No draft can hold their files. */
const unsent = new Map();

/** With a `key`, it corrects that entry. */
export async function caseScreen(key) {
  const [choices, entry] = await Promise.all([json("v1/cases/choices"), key && json(`v1/reviews/${key}`)]);
  if (entry && !entry.case) throw new Error("only a case can be corrected");
  const name = entry ? `correction ${key} ${entry.created}` : "case";
  if (!unsent.has(name)) unsent.set(name, caseForm(name, choices, entry));
  const help = entry
    ? "This is assessed as a new version, and is reviewed anew. To mend the patient or the date, withdraw the case and send a new one."
    : "Give what you have. With a patient's id, the model also sees their earlier visits.";
  return [
    entry && el("a.back", { href: `#/review/${key}` }, "← The case"),
    heading(entry ? `Correct case ${entry.name}` : "New case"),
    el("p.muted", help),
    unsent.get(name),
  ];
}

/** A stored case as the form holds it. `stored` is where each examination stood, for its files. */
const asTyped = (stored) => ({ ...stored, examinations: stored.examinations.map((each, position) => ({ ...each, stored: position })) });

function caseForm(name, choices, entry) {
  const draft = draftOf(name);
  const start = draft.load() ?? (entry ? asTyped(entry.case) : BLANK);
  const input = (field, more) => el("input", { value: start[field] ?? "", readOnly: Boolean(entry?.case[field]) && ["id", "patient", "date"].includes(field), autocomplete: "off", ...more });
  const own = {
    id: input("id", { placeholder: "Made up, if empty" }),
    patient: input("patient"),
    date: input("date", { type: entry?.case.date ? "text" : "date" }),
    age: input("age", { inputMode: "decimal" }),
    sex: select(["", "female", "male", "other"], start.sex, words),
    request: input("request"),
  };
  const clinical = Object.fromEntries([...CLINICAL, ...Object.keys(start.clinical)].map((field) => [field, el("textarea", { rows: 3, value: start.clinical[field] ?? "" })]));
  const tasks = Object.values(Object.fromEntries([...choices.tasks, ...(entry?.case.tasks ?? [])].map((task) => [task.name, task])));
  const ticks = tasks.map((task) => el("input", { type: "checkbox", checked: start.tasks.some((each) => each.name === task.name) }));
  const examinations = el("div.stack");
  const send = el("button.primary", entry ? "Assess the correction" : "Assess the case");
  const status = el("div", { role: "status" });

  const typed = () => ({
    ...valuesOf(own),
    clinical: valuesOf(clinical),
    tasks: tasks.filter((_, position) => ticks[position].checked),
    examinations: [...examinations.children].map((each) => each.typed()),
  });
  // A source of its own, so that an id that was used before for someone else corrects nothing.
  const source = start.source ?? `page-${crypto.getRandomValues(new Uint32Array(2)).join("")}`;
  const keep = () => draft.save({ ...typed(), source });
  const add = (examination) => examinations.appendChild(examinationFields(examination, choices, entry, keep));
  start.examinations.forEach(add);

  function close() {
    draft.clear();
    unsent.delete(name);
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (fields.disabled) return;
    fields.disabled = true;
    const [bar, note] = [el("progress", { ariaLabel: "Progress" }), el("span.muted", "Reading the files…")];
    fill(status, el("div.actions", bar, note));
    function onprogress({ loaded, total }) {
      note.textContent = loaded < total ? `Sending: ${Math.floor((100 * loaded) / total)}%` : "The models are assessing it. That can take a few minutes.";
      if (loaded < total) bar.value = loaded / total;
      else bar.removeAttribute("value");
    }
    try {
      const body = await request(typed(), await Promise.all([...examinations.children].map((each) => each.files())), choices);
      const { key } = await json(`v1/cases?${entry ? `corrects=${entry.key}` : `source=${source}`}`, body, { onprogress });
      close();
      entries({ limit: 1 }).catch(() => {});
      if (form.isConnected) location.hash = `#/review/${key}`;
    } catch (error) {
      fill(status, problem(error)).scrollIntoView({ block: "nearest" });
    }
    fields.disabled = false;
  }

  function discard() {
    if (!confirm("Discard what you have typed?")) return;
    close();
    dispatchEvent(new HashChangeEvent("hashchange"));
  }

  const labels = { id: "Case id", patient: "Patient id", date: "Date of the visit", age: "Age in years", sex: "Sex" };
  const fields = el(
    "fieldset.stack",
    card("Patient", el("div.fields", Object.entries(labels).map(([field, label]) => el("label", label, own[field])))),
    card("Clinical information", el("div.pairs", Object.entries(clinical).map(([field, box]) => el("label", words(field), box)))),
    examinations,
    el("div.actions", el("button", { type: "button", onclick: () => add({}).querySelector("select").focus() }, "Add an examination")),
    card(
      "To decide",
      tasks.map((task, position) => el("label.option", ticks[position], task.question)),
      el("p.muted", "With none ticked, they follow from the request, or else from an ECG, echo or CXR."),
      el("label", "Request", own.request),
    ),
    el("div.actions", send, el("button", { type: "button", onclick: discard }, "Discard")),
  );
  const form = el("form.stack", { onsubmit, oninput: keep }, fields, status);
  return form;
}

const valuesOf = (inputs) => Object.fromEntries(Object.entries(inputs).map(([name, input]) => [name, input.value.trim()]));

function select(values, chosen, label) {
  return el("select", values.map((value) => el("option", { value, selected: value === chosen }, value ? label(value) : "Not given")));
}

/** One examination's card. It also has `typed()`, for the draft, and `files()`. */
function examinationFields(start, choices, entry, changed) {
  const inputs = {
    modality: select([...new Set(["", ...choices.modalities, start.modality ?? ""])], start.modality, (name) => name.toUpperCase()),
    confidence: el("input", { inputMode: "decimal", value: start.confidence ?? "" }),
    finding: el("textarea", { rows: 2, value: start.finding ?? "" }),
    text: el("textarea", { rows: 2, value: start.text ?? "" }),
  };
  const picker = el("input", { type: "file", multiple: true });
  const exhibits = entry?.exhibits.filter((each) => each.examination === start.stored) ?? [];
  const names = entry?.case.examinations[start.stored]?.files.map((path) => path.split("/").at(-1)) ?? [];
  const kept = el("input", { type: "checkbox", checked: start.kept ?? true });
  const lost = start.attached?.length > 0 && el("p.caution", `A reload drops attached files. Attach again: ${start.attached.join(", ")}`);
  const hint = el("p.muted");
  picker.required = Boolean(lost);
  const leaveOut = lost && el("button", { type: "button", onclick: forget }, "Go on without them");
  const isRead = () => choices.read.includes(inputs.modality.value);

  function forget() {
    picker.required = false;
    [lost, leaveOut].forEach((each) => each && each.remove());
    changed();
  }
  function oninput() {
    const given = picker.files.length > 0 || Object.values(valuesOf(inputs)).some(Boolean);
    inputs.modality.required = given;
    hint.textContent = !inputs.modality.value ? "" : isRead() ? "With no written finding, a specialist model reads the files or the report." : "No specialist model reads this kind here, so write its finding. Files are shown to the reviewer.";
  }

  /** The store has a picture of a signal or an image, and not its file. No specialist is to read that. */
  async function storedCopy({ part, media_type }) {
    const isPicture = media_type.startsWith("image/");
    if (isPicture && isRead() && !inputs.finding.value.trim()) throw new Error(`attach ${names.join(", ")} again: only a picture is stored, and the specialist needs the original`);
    const blob = await (await call(`v1/reviews/${entry.key}/examinations/${start.stored}?part=${part}`)).blob();
    return new File([blob], isPicture ? names[part].replace(/(\.png)?$/i, (suffix) => suffix || ".png") : names[part]);
  }
  function files() {
    if (!names.length || !kept.checked) return [...picker.files];
    const isWhole = exhibits.length === names.length || (exhibits.length === 1 && exhibits[0].media_type.startsWith("image/"));
    if (!isWhole) throw new Error(`the store has no copy of ${names.join(", ")}: untick it, and attach it again`);
    return Promise.all([...exhibits.map(storedCopy), ...picker.files]);
  }
  picker.onchange = () => {
    if ([...picker.files].some((file) => names.includes(file.name))) kept.checked = false;
    forget();
  };

  const remove = el("button", { type: "button", onclick: () => (section.remove(), changed()) }, "Remove");
  const section = el(
    "section.card",
    { oninput, files },
    el("div.spread", el("h2", "Examination"), remove),
    el("div.pairs", el("label", "Kind", inputs.modality), el("label", "Files", picker)),
    lost && [lost, el("div.actions", leaveOut)],
    names.length > 0 && el("label.option", kept, `Keep the stored copy of ${names.join(", ")}`),
    hint,
    el("div.pairs", el("label", "Written finding", inputs.finding), el("label", "Or a report to be read", inputs.text), el("label", "The finding's confidence, from 0 to 1", inputs.confidence)),
  );
  section.typed = () => ({ ...valuesOf(inputs), stored: start.stored, kept: kept.checked, attached: picker.required ? start.attached : [...picker.files].map((file) => file.name) });
  oninput();
  return section;
}

/** The body of `POST /v1/cases`. `files` has a list for each examination. */
async function request({ clinical, examinations, ...own }, files, { max_uploads, max_bytes }) {
  const all = files.flat();
  if (all.length > max_uploads) throw new Error(`a case may have ${max_uploads} files, and this has ${all.length}`);
  if (all.reduce((sum, file) => sum + file.size, 0) > max_bytes) throw new Error(`a case's files may have ${max_bytes / 2 ** 20} MiB in all, and these have more`);
  const uploads = new Map();
  function upload(file) {
    let name = file.name;
    while ([...uploads.keys()].some((each) => each.toLowerCase() === name.toLowerCase())) {
      if (/\.(hea|dat|mat)$/i.test(name)) throw new Error(`two files are called ${name}, and a signal's files cannot be renamed`);
      name = `${uploads.size + 1}-${name}`; // A phone gives every photo the same name.
    }
    uploads.set(name, file);
    return name;
  }
  const listed = examinations.map(({ modality, finding, text, confidence }, position) => {
    const names = files[position].map(upload);
    const hasHeader = names.some((name) => /\.hea$/i.test(name)); // It names its own signal files.
    return { modality, finding, text, confidence, files: names.filter((name) => !(hasHeader && /\.(dat|mat)$/i.test(name))) };
  });
  return {
    ...own,
    ...Object.fromEntries(Object.entries(clinical).filter(([, text]) => text).map(([name, text]) => [`clinical_${name}`, text])),
    examinations: listed.filter((each) => each.modality),
    uploads: Object.fromEntries(await Promise.all([...uploads].map(async ([name, file]) => [name, await base64(file)]))),
  };
}
