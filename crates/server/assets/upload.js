// Sends a file's bytes for a preview, and then the same bytes to be written. The other fields go in the query.

import { announce, fetchFragment } from "./console.js";

const TOKEN_FIELD = "form-token";

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
function byId(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`The page has no ${id}`);
  return element;
}

const form = byId("upload", HTMLFormElement);
const chooser = byId("upload-file", HTMLInputElement);
const tableName = byId("field-name", HTMLInputElement);
const checkButton = byId("upload-check", HTMLButtonElement);
const preview = byId("upload-preview", HTMLElement);
const failure = byId("upload-failure", HTMLElement);

/** What the preview was made from, so that a later change of the file on disk can't be written unseen. */
let previewed = new Blob();
/** The server takes a write with the same token for a repeat. So it lasts until another file is chosen. */
let writeToken = "";
let editCount = 0;
let isBusy = false;

/** @param {HTMLFormElement} source */
function tokenOf(source) {
  return String(new FormData(source).get(TOKEN_FIELD));
}

/**
 * @param {HTMLFormElement} source
 * @param {string} token
 * @param {Blob} body
 * @returns {Promise<{html: string, status: number} | null>} Null unless the console answered.
 */
function send(source, token, body) {
  const url = new URL(source.action);
  for (const [name, value] of new FormData(source)) {
    if (name !== TOKEN_FIELD && value !== "") url.searchParams.set(name, String(value));
  }
  return fetchFragment(url.href, { method: "POST", headers: { "x-form-token": token }, body }).catch(() => null);
}

/** @param {string} html */
function showRefusal(html) {
  failure.innerHTML = html;
  failure.scrollIntoView({ block: "nearest" });
}

/** @param {string} text */
function showFailure(text) {
  showRefusal('<p class="callout bad" role="alert"></p>');
  failure.firstElementChild?.append(text);
}

async function check() {
  const file = chooser.files?.[0];
  if (!file) return;
  preview.replaceChildren();
  const limit = Number(chooser.dataset.maxBytes);
  if (file.size > limit) {
    const [size, most] = [file.size, limit].map((bytes) => bytes.toLocaleString("en-US"));
    return showFailure(`The file has ${size} bytes, and the server takes up to ${most}. Compress it or split it.`);
  }
  const editsBefore = editCount;
  const bytes = await file.arrayBuffer().catch(() => null);
  if (bytes === null) {
    chooser.value = "";
    return showFailure("The file can't be read. It may have changed since you chose it. Choose it again.");
  }
  const body = new Blob([bytes]);
  const answer = await send(form, tokenOf(form), body);
  if (editCount !== editsBefore) return showFailure("The form was changed during the preview. Preview it again.");
  if (answer === null) return showFailure("The server didn't answer. Nothing was written. Try again.");
  if (answer.status !== 200) return showRefusal(answer.html);
  previewed = body;
  preview.innerHTML = answer.html;
  preview.focus({ preventScroll: true });
  preview.scrollIntoView();
  announce("The preview is ready");
}

/** @param {HTMLFormElement} confirmation */
async function write(confirmation) {
  writeToken ||= tokenOf(confirmation);
  form.inert = true;
  const answer = await send(confirmation, writeToken, previewed);
  form.inert = false;
  if (answer === null) {
    return showFailure("The server didn't answer, so the rows may have been written. Try again: that adds none twice.");
  }
  if (answer.status !== 200) return showRefusal(answer.html);
  // The browser is on its way to the table.
  confirmation.remove();
}

/**
 * Does `work` in place of the submission, unless other work is under way.
 * @param {SubmitEvent} event
 * @param {() => Promise<void>} work
 */
async function submit(event, work) {
  event.preventDefault();
  if (isBusy) return;
  const button = event.submitter;
  isBusy = true;
  button?.classList.add("busy");
  failure.replaceChildren();
  try {
    await work();
  } finally {
    isBusy = false;
    button?.classList.remove("busy");
  }
}

form.addEventListener("submit", (event) => submit(event, check));

preview.addEventListener("submit", (event) => {
  const confirmation = event.target;
  if (confirmation instanceof HTMLFormElement) submit(event, () => write(confirmation));
});

// A refusal stays, since it says what to change.
form.addEventListener("input", () => {
  editCount += 1;
  preview.replaceChildren();
});

chooser.addEventListener("change", () => {
  writeToken = "";
  tableName.value ||= chooser.files?.[0]?.name.split(".")[0] ?? "";
});

checkButton.disabled = false;
