// A checkbox with `data-tick-all` stands for those in its table's body. A button with `data-needs-tick` waits for a tick
// in its form.

/**
 * @param {Element} header
 * @returns {HTMLInputElement[]}
 */
function boxesBelow(header) {
  const inputs = header.closest("table")?.tBodies[0]?.querySelectorAll("input") ?? [];
  return [...inputs].filter((input) => input.type === "checkbox" && !input.disabled);
}

/** Brings both up to date. A script that sets ticks calls this afterwards. */
export function showTickState() {
  for (const header of document.querySelectorAll("[data-tick-all]")) {
    if (!(header instanceof HTMLInputElement)) continue;
    const boxes = boxesBelow(header);
    const ticked = boxes.filter((box) => box.checked).length;
    header.disabled = boxes.length === 0;
    header.checked = ticked > 0 && ticked === boxes.length;
    header.indeterminate = ticked > 0 && ticked < boxes.length;
  }
  for (const button of document.querySelectorAll("[data-needs-tick]")) {
    if (button instanceof HTMLButtonElement) button.disabled = !button.form?.querySelector("tbody :checked");
  }
}

/** @param {Event} event */
function onChange({ target }) {
  if (target instanceof HTMLInputElement && target.hasAttribute("data-tick-all")) {
    for (const box of boxesBelow(target)) box.checked = target.checked;
  }
  showTickState();
}

// In the capturing phase, so that other listeners see the new ticks.
document.addEventListener("change", onChange, true);
window.addEventListener("pageshow", showTickState);
