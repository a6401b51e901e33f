// The dialog for a pick's options. Its fields have the names that the API has for them.

/** @typedef {import("./import-picks.js").Choices} Choices */

/**
 * @param {HTMLFormElement} form
 * @param {Choices} choices
 */
function fill(form, choices) {
  for (const field of form.elements) {
    const name = field.getAttribute("name") ?? "";
    const value = name === "as" ? choices.as : choices.options?.[name];
    if (field instanceof HTMLTextAreaElement) field.value = Array.isArray(value) ? value.join("\n") : "";
    else if (field instanceof HTMLInputElement && field.type === "checkbox") field.checked = value === true;
    else if (field instanceof HTMLInputElement || field instanceof HTMLSelectElement) field.value = String(value ?? "");
  }
}

/**
 * @param {Element} field
 * @returns {string | string[] | boolean | undefined} Undefined if it is empty.
 */
function valueOf(field) {
  if (field instanceof HTMLTextAreaElement) {
    const lines = field.value.split("\n").map((line) => line.trim());
    return lines.some(Boolean) ? lines.filter(Boolean) : undefined;
  }
  if (field instanceof HTMLInputElement && field.type === "checkbox") return field.checked || undefined;
  if (field instanceof HTMLInputElement || field instanceof HTMLSelectElement) return field.value.trim() || undefined;
  return undefined;
}

/**
 * @param {HTMLFormElement} form
 * @returns {Choices}
 */
function read(form) {
  /** @type {Choices} */
  const choices = {};
  for (const field of form.elements) {
    const name = field.getAttribute("name");
    const value = valueOf(field);
    if (name === null || value === undefined) continue;
    if (name === "as") choices.as = String(value);
    else choices.options = { ...choices.options, [name]: value };
  }
  return choices;
}

/**
 * @param {string} title
 * @param {Choices} choices
 * @param {(choices: Choices) => void} apply Not called if the dialog is cancelled.
 */
export function editChoices(title, choices, apply) {
  const dialog = document.querySelector("dialog");
  const form = dialog?.querySelector("form");
  if (!dialog || !form) return;
  dialog.querySelector("h2")?.replaceChildren(title);
  fill(form, choices);
  form.onsubmit = (event) => {
    event.preventDefault();
    dialog.close();
    apply(read(form));
  };
  dialog.showModal();
}

document.getElementById("close-options")?.addEventListener("click", () => document.querySelector("dialog")?.close());
