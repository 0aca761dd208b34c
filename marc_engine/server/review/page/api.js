// Calls to the server, with its API key or its secret.
// What is typed lasts as long as the tab. A link's secret serves every tab: it is void once the server stops.

import { words } from "./dom.js";

const dialog = document.getElementById("key");
const WANTED = {
  invalid_api_key: ["API key", "It is kept until you close this tab."],
  invalid_secret: ["secret", "Open the link that the server printed as it started, or paste it here."],
};
const credential = () => sessionStorage.apiKey ?? localStorage.secret;
const secretIn = (link) => link.match(/#secret=(\w+)/)?.[1];
let asking = null;

/** Takes the secret out of the address, so that it is not shown, bookmarked or passed on. */
export function takeSecret() {
  const secret = secretIn(location.hash);
  if (!secret) return;
  history.replaceState(null, "", location.pathname);
  localStorage.secret = secret;
  sessionStorage.removeItem("apiKey");
  dialog.close("linked");
}

function askFor(code) {
  const input = dialog.querySelector("input");
  const [name, help] = WANTED[code] ?? WANTED.invalid_api_key;
  const needs = `needs its ${name}`;
  asking ??= new Promise((resolve, reject) => {
    document.getElementById("key-title").textContent = `This server ${needs}`;
    document.getElementById("key-name").textContent = words(name);
    document.getElementById("key-help").textContent = sessionStorage.apiKey ? `That was not accepted. ${help}` : help;
    dialog.returnValue = input.value = "";
    dialog.onclose = () => {
      asking = null;
      if (!dialog.returnValue) return reject(new Error(`the server ${needs}: reload to enter it`));
      if (dialog.returnValue === "given") sessionStorage.apiKey = secretIn(input.value) ?? input.value.trim();
      input.value = "";
      resolve();
    };
    dialog.showModal();
  });
  return asking;
}

/** As `fetch`, which cannot tell how much of a body it has sent. */
function upload(path, { method, headers, body }, onprogress) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open(method, path);
    for (const header of Object.entries(headers)) request.setRequestHeader(...header);
    request.upload.onprogress = onprogress;
    request.onload = () => resolve(new Response(request.response, { status: request.status }));
    request.onerror = reject;
    request.send(body);
  });
}

/** A GET, or with a body a POST. A refusal is thrown, with the server's message. `quiet` asks for no key. */
export async function call(path, body, how = {}) {
  const headers = { "Content-Type": "application/json" };
  const sent = credential();
  if (sent) headers.Authorization = `Bearer ${sent}`;
  const request = { method: body ? "POST" : "GET", headers, body: body && JSON.stringify(body), signal: how.signal };
  const response = await (how.onprogress ? upload(path, request, how.onprogress) : fetch(path, request)).catch(() => {
    throw new Error("the server did not answer: try again");
  });
  if (response.ok) return response;
  const refusal = await response.json().catch(() => null);
  if (response.status === 401 && !how.quiet) {
    if (sent === credential()) await askFor(refusal?.error?.code);
    return call(path, body, how);
  }
  const message = refusal?.error?.message ?? `the server answered with status ${response.status}`;
  throw Object.assign(new Error(message), { status: response.status });
}

export const json = async (path, body, how) => (await call(path, body, how)).json();

/** A page of the queue. It also brings the count in the header up to date. */
export async function entries(query) {
  const page = await json(`v1/reviews?${new URLSearchParams(query)}`);
  const { waiting } = page.counts;
  Object.assign(document.getElementById("waiting"), { textContent: waiting.toLocaleString(), hidden: !waiting });
  return page;
}

/** The server-sent events of a POST. */
export async function* events(path, body, signal) {
  const reader = (await call(path, body, { signal })).body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", read; !(read = await reader.read().catch(() => ({ done: true }))).done; ) {
    const parts = (rest + read.value).split("\n\n");
    rest = parts.pop();
    for (const data of parts.map((part) => part.slice("data: ".length))) {
      if (data === "[DONE]") return;
      const event = JSON.parse(data);
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
  throw new Error("the connection was lost before the verdict");
}

export function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(";base64,")[1] ?? "");
    reader.onerror = () => reject(new Error(`${file.name} could not be read: attach it again`));
    reader.readAsDataURL(file);
  });
}
