// Shows the screen that the address names.

import { entries, takeSecret } from "./api.js";
import { askScreen } from "./ask.js";
import { caseScreen } from "./case.js";
import { fill, heading, problem } from "./dom.js";
import { entryScreen } from "./entry.js";
import { queueScreen } from "./queue.js";

const TITLES = { ask: "Ask", case: "Case", review: "Review" }; // No patient goes into the browser's history.

async function screen(section, key, query) {
  if (section === "ask") return askScreen();
  if (section === "case") return caseScreen(key && Number(key));
  return key ? entryScreen(Number(key)) : queueScreen(new URLSearchParams(query));
}

async function show() {
  takeSecret();
  const address = location.hash;
  const [path, query] = address.split("?");
  const [, named, key] = path.split("/");
  const section = Object.hasOwn(TITLES, named) ? named : "ask";
  const content = await screen(section, key, query).catch((error) => [heading("Not shown"), problem(error)]);
  if (address !== location.hash) return;
  const title = fill(document.querySelector("main"), content).querySelector("h1");
  for (const each in TITLES) document.getElementById(`to-${each}`).ariaCurrent = each === section ? "page" : null;
  document.title = `${TITLES[section]} · MARC`;
  title.focus({ preventScroll: true });
  scrollTo(0, 0);
}

addEventListener("hashchange", show);
show();
entries({ limit: 1 }).catch(() => {}); // Only the count is lost: each screen names its own faults.
