// Shows the screen that the address names.

import { entries, takeSecret } from "./api.js";
import { askScreen } from "./ask.js";
import { fill, heading, problem } from "./dom.js";
import { entryScreen } from "./entry.js";
import { queueScreen } from "./queue.js";

async function screen(section, key, query) {
  if (section !== "review") return askScreen();
  return key ? entryScreen(Number(key)) : queueScreen(new URLSearchParams(query));
}

async function show() {
  takeSecret();
  const address = location.hash;
  const [path, query] = address.split("?");
  const [, section, key] = path.split("/");
  const content = await screen(section, key, query).catch((error) => [heading("Not shown"), problem(error)]);
  if (address !== location.hash) return;
  const title = fill(document.querySelector("main"), content).querySelector("h1");
  document.getElementById("to-review").ariaCurrent = section === "review" ? "page" : null;
  document.getElementById("to-ask").ariaCurrent = section === "review" ? null : "page";
  document.title = section === "review" ? "Review · MARC" : "Ask · MARC"; // No patient goes into the history.
  title.focus({ preventScroll: true });
  scrollTo(0, 0);
}

addEventListener("hashchange", show);
show();
entries({ limit: 1 }).catch(() => {}); // Only the count is lost: each screen names its own faults.
