// Keeps the page current: asks for it again, and the hub answers once something has changed.

import { credentials, isSignedIn, signIn, signOut } from "./session.js";
import { update } from "./update.js";

const VERSION = "towline-version";
const PAUSE_MS = 500;
const RETRY_MS = 3000;
// The hub answers within 15 s even if nothing changes.
const DEADLINE_MS = 25000;

/** Ends the current pause early. */
let wake = () => {};

/** @param {number} milliseconds */
function pause(milliseconds) {
  return new Promise((resolve) => {
    wake = () => resolve(undefined);
    setTimeout(wake, milliseconds);
  });
}

/** @param {string} text @param {boolean} isStale */
function tell(text, isStale) {
  const link = document.getElementById("link");
  if (link && link.textContent !== text) link.textContent = text;
  document.body.classList.toggle("stale", isStale);
  document.body.classList.toggle("signed-in", isSignedIn());
}

/** @param {string | null} version The one on show. */
async function fetchPage(version) {
  const headers = credentials();
  if (version) headers.set(VERSION, version);
  const answer = await fetch(location.href, { headers, signal: AbortSignal.timeout(DEADLINE_MS) });
  const main = new DOMParser().parseFromString(await answer.text(), "text/html").querySelector("main");
  if (!main) throw new Error(`not the hub's answer: ${answer.status}`);
  return { main, status: answer.status, version: answer.headers.get(VERSION) };
}

/** @param {Element} main */
async function follow(main) {
  let version = null;
  /** When the hub last sent the page itself. @type {Date | null} */
  let heard = null;
  const opened = new Date();
  for (;;) {
    if (document.hidden) {
      tell("Paused", true);
      version = null;
      await pause(RETRY_MS);
      continue;
    }
    try {
      const page = await fetchPage(version);
      // A hub that is busy or starting has no news, and what the reader has is better than none.
      if (heard && (page.status === 429 || page.status >= 500)) throw new Error("the hub is not ready");
      update(main, page.main);
      ({ version } = page);
      heard = version ? new Date() : null;
      if (page.status === 401) signOut();
      tell(version ? "Live" : "Not live", false);
      const home = document.getElementById("home");
      if (home instanceof HTMLAnchorElement) return location.replace(home.href);
      await pause(version ? PAUSE_MS : RETRY_MS);
      // Asking again would not help, and would replace the reason for the refusal.
      while (page.status === 401 && !isSignedIn()) await pause(RETRY_MS);
    } catch {
      tell(`No answer since ${(heard ?? opened).toLocaleTimeString()}`, true);
      version = null;
      await pause(RETRY_MS);
    }
  }
}

document.addEventListener("submit", (event) => {
  const field = document.getElementById("token");
  if (!(field instanceof HTMLInputElement) || event.target !== field.form) return;
  event.preventDefault();
  signIn(field.value);
  field.value = "";
  wake();
});

document.getElementById("sign-out")?.addEventListener("click", () => {
  signOut();
  location.assign("/");
});

document.addEventListener("visibilitychange", () => wake());

// Going back can bring a page back as it was left: with the next search typed, or signed in.
addEventListener("pageshow", (event) => {
  if (event.persisted) location.reload();
});

document.body.classList.toggle("signed-in", isSignedIn());
const main = document.querySelector("main");
if (main) follow(main);
