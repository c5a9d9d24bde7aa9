// Follows one worker's log through the API.
import { Finder } from "./finder.js";
import { Terminal } from "./terminal.js";

const POLL_MS = 1500;
const TIMEOUT_MS = 30_000;
const TAIL_BYTES = 400_000; // The terminal keeps about this much.
const FAR_BEHIND_BYTES = 4_000_000;
const EXPIRED = Symbol("expired");

const panel = document.getElementById("log");
const output = document.getElementById("log-text");
const status = document.getElementById("log-status");
const follow = document.getElementById("log-follow");
const workerPicker = document.getElementById("log-worker");
const download = document.getElementById("log-download");
const search = document.getElementById("log-search");
const found = document.getElementById("log-found");
const finder = new Finder(output);

let reading = new AbortController();
let pickedWorker = null; // Until the user picks a worker, the server picks the one that failed, or else the first.

function start() {
  reading.abort();
  reading = new AbortController();
  read(reading.signal, document.getElementById("log-attempt")?.value);
}

async function read(signal, attempt) {
  const terminal = new Terminal(output);
  let last = null;
  let beginsLate = false;
  download.hidden = true;
  while (!signal.aborted) {
    const finished = "finished" in panel.dataset;
    const offset = last?.nextOffset ?? 0;
    const page = await fetchPage({ attempt, worker: pickedWorker, offset, tail: TAIL_BYTES }, signal);
    if (signal.aborted) return;
    if (page === EXPIRED) {
      download.hidden = true;
      return showStatus("expired");
    }
    if (page) {
      if (offset && (page.attempt !== last.attempt || page.worker !== last.worker)) return start();
      if (page.size - page.nextOffset > FAR_BEHIND_BYTES) return start(); // A hidden tab can fall this far behind.
      last = page;
      workerPicker.value = page.worker;
      offerDownload(page);
      const skipped = page.offset > offset;
      beginsLate ||= skipped;
      terminal.write(skipped ? withoutCutLine(page.text) : page.text);
      if (page.text || !offset) find();
      scrollIfFollowing();
      // A job that is not finished may yet have another attempt.
      const done = page.complete && (finished || attempt);
      showStatus(terminal.empty ? (done ? "empty" : "waiting") : (beginsLate || terminal.shortened) && "shortened");
      if (done) return;
      if (page.size - page.nextOffset > TAIL_BYTES) continue;
    } else {
      showStatus("failing");
    }
    do await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    while (document.hidden);
  }
}

async function fetchPage(fields, signal) {
  const query = new URLSearchParams(Object.entries(fields).filter(([, value]) => value));
  try {
    const options = { signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]) };
    const reply = await fetch(`${panel.dataset.url}?${query}`, options);
    if (reply.status === 401) location.reload(); // This leads to the sign-in page, and back here.
    if (reply.status === 410) return EXPIRED;
    return reply.ok ? await reply.json() : null;
  } catch {
    return null;
  }
}

function withoutCutLine(text) {
  return text.slice(text.indexOf("\n") + 1) || text;
}

function offerDownload({ attempt, worker, size }) {
  download.hidden = !size;
  download.href = `${panel.dataset.url}/download?${new URLSearchParams({ attempt, worker })}`;
}

function showStatus(what) {
  const words = what ? panel.dataset[what] : "";
  if (status.textContent !== words) status.textContent = words;
}

function scrollIfFollowing() {
  if (follow.checked) output.scrollTop = output.scrollHeight;
}

function find() {
  finder.find(search.value);
  showMatchCount();
}

function step(by) {
  if (finder.position.count) follow.checked = false;
  finder.step(by);
  showMatchCount();
}

function showMatchCount() {
  const { number, count, more } = finder.position;
  const words = count ? `${number || "–"} / ${count}${more ? "+" : ""}` : panel.dataset.notFound;
  found.textContent = search.value ? words : "";
}

search.addEventListener("input", () => {
  find();
  if (!finder.position.number) step(1);
});

search.addEventListener("keydown", ({ key, shiftKey, isComposing }) => {
  if (key === "Enter" && !isComposing) step(shiftKey ? -1 : 1);
});

for (const button of panel.querySelectorAll("[data-step]")) {
  button.addEventListener("click", () => step(Number(button.dataset.step)));
}

output.addEventListener("scroll", () => {
  if (finder.position.number && !follow.checked) return; // Going to a match near the end must not turn following on.
  follow.checked = output.scrollHeight - output.scrollTop - output.clientHeight < 40;
});

panel.addEventListener("change", ({ target }) => {
  if (target === search) return;
  if (target === follow) return scrollIfFollowing();
  if (target === workerPicker) pickedWorker = target.value;
  start();
});

start();
