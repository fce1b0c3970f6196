// Puts a question to an Application's cluster when the reader asks, and shows the answer as it comes.

import { credentials } from "./session.js";

const END_OF_PIECE = "\0";
/** A log that is followed drops its oldest lines past this. */
const MAX_PIECES = 10100;

/** The way to withdraw each form's open question. @type {WeakMap<HTMLFormElement, AbortController>} */
const open = new WeakMap();

/** The pieces of HTML in an answer, in batches as they arrive. @param {Response} answer */
async function* pieces(answer) {
  if (!answer.headers.get("Content-Type")?.startsWith("text/html") || !answer.body) {
    throw new Error(`not the hub's answer: ${answer.status}`);
  }
  const reader = answer.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const whole = (rest + read.value).split(END_OF_PIECE);
    rest = whole.pop() ?? "";
    yield whole.join("");
  }
  if (rest) throw new Error("the answer is cut short");
}

/** @param {Element} output @param {string} html */
function append(output, html) {
  const isAtEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 8;
  output.insertAdjacentHTML("beforeend", html);
  for (let extra = output.childElementCount - MAX_PIECES; extra > 0; extra--) output.children[1]?.remove();
  if (isAtEnd) output.scrollTop = output.scrollHeight;
}

/** @param {HTMLFormElement} form @param {string} text @param {boolean} isOpen */
function tell(form, text, isOpen) {
  form.querySelector("[role=status]")?.replaceChildren(text);
  const stop = form.querySelector(".stop");
  if (!isOpen && stop === document.activeElement) form.querySelector("button")?.focus();
  stop?.toggleAttribute("hidden", !isOpen);
}

/** @param {HTMLFormElement} form @param {URL} url @param {Element} output */
async function ask(form, url, output) {
  const question = new AbortController();
  open.get(form)?.abort();
  open.set(form, question);
  output.replaceChildren();
  tell(form, "Asking…", true);
  let outcome = "";
  try {
    const headers = credentials();
    headers.set("Towline-Ask", "true");
    const answer = await fetch(url, { method: "POST", headers, signal: question.signal });
    if (answer.ok) tell(form, url.searchParams.has("follow") ? "Following…" : "Reading…", true);
    for await (const html of pieces(answer)) {
      // The Application may have gone, and its forms with it.
      if (!output.isConnected) question.abort();
      question.signal.throwIfAborted();
      append(output, html);
    }
    if (answer.ok) outcome = `As of ${new Date().toLocaleTimeString()}`;
  } catch {
    outcome = question.signal.aborted ? "Stopped" : "The hub does not answer. Ask again.";
  }
  if (open.get(form) === question) tell(form, outcome, false);
}

/** @param {HTMLElement} button One of the tree's, which names a container. */
function showLogsOf(button) {
  const form = document.querySelector("#logs form");
  if (!(form instanceof HTMLFormElement)) return;
  for (const name of ["pod", "container"]) {
    const field = form.elements.namedItem(name);
    if (field instanceof HTMLInputElement) field.value = button.dataset[name] ?? "";
  }
  form.querySelector("button")?.focus({ preventScroll: true });
  form.parentElement?.scrollIntoView();
  form.requestSubmit();
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!(form instanceof HTMLFormElement)) return;
  const output = form.closest(".question")?.querySelector(".answer");
  if (!output) return;
  event.preventDefault();
  const url = new URL(event.submitter?.getAttribute("formaction") ?? form.action, location.href);
  for (const [name, value] of new FormData(form)) url.searchParams.append(name, String(value));
  // A long log scrolls by itself, so the keyboard must be able to reach it.
  if (output.matches("#logs *")) output.setAttribute("tabindex", "0");
  ask(form, url, output);
});

document.addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  if (target.matches(".stop") && target.form) open.get(target.form)?.abort();
  if (target.dataset.pod) showLogsOf(target);
});
