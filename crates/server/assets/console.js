// What every page has. Pages work without it, but for live content, copying and the choice of theme.
// A screen's own module imports from "./console.js".

const LIVE_INTERVAL_MS = 1000;
const RETRY_INTERVAL_MS = 5000;
const COPIED_MS = 1500;
const YEAR_SECONDS = 365 * 24 * 3600;

/**
 * Has a screen reader say this.
 * @param {string} text
 */
export function announce(text) {
  document.getElementById("announcer")?.replaceChildren(text);
}

/**
 * Asks for a page's content without the layout. To post, pass a form's `form-token` in the header `x-form-token`.
 * Leaves this page if the answer is a redirect, or if the session has ended.
 * @param {string} url
 * @param {RequestInit} [options]
 * @returns {Promise<{html: string, status: number, isLive: boolean}>} Rejects unless the console itself answered.
 */
export async function fetchFragment(url, options = {}) {
  const headers = new Headers(options.headers);
  headers.set("x-fragment", "true");
  const answer = await fetch(url, { ...options, headers });
  const state = answer.headers.get("x-fragment");
  if (state === null) throw new Error(`The server answered ${answer.status}`);
  if (answer.redirected) location.assign(answer.url);
  else if (answer.status === 401) location.reload();
  return { html: await answer.text(), status: answer.status, isLive: state === "live" };
}

/**
 * Puts a fragment's HTML in an element. The keyboard keeps its place, and a change of `data-announce` is spoken.
 * @param {Element} element
 * @param {string} html
 */
export function replaceContent(element, html) {
  const controls = () => [...element.querySelectorAll("a, button, summary, [tabindex]")];
  const status = () => element.querySelector("[data-announce]")?.textContent ?? "";
  const focused = controls().find((control) => control === document.activeElement);
  const before = status();
  element.innerHTML = html;
  const successor = controls().find((control) => control.textContent === focused?.textContent);
  if (successor instanceof HTMLElement) successor.focus({ preventScroll: true });
  if (status() !== before) announce(status());
}

/** `<sandur-fragment src>` loads its content. With `live`, it has content already, and keeps that current. */
class Fragment extends HTMLElement {
  #timer = 0;

  connectedCallback() {
    this.#loadIn(this.hasAttribute("live") ? LIVE_INTERVAL_MS : 0);
  }

  disconnectedCallback() {
    clearTimeout(this.#timer);
  }

  /** @param {number} delayMs */
  #loadIn(delayMs) {
    if (this.isConnected) this.#timer = window.setTimeout(() => this.#load(), delayMs);
  }

  /** Replacing the content would lose a click, a submission or a selection. */
  #isInUse() {
    const selection = getSelection();
    const hasSelection = selection !== null && !selection.isCollapsed && this.contains(selection.anchorNode);
    return hasSelection || this.matches(":active") || this.querySelector(".busy") !== null;
  }

  async #load() {
    const wasLive = this.hasAttribute("live");
    if (wasLive && document.hidden) return this.#loadIn(LIVE_INTERVAL_MS);
    const answer = await fetchFragment(this.getAttribute("src") ?? "").catch(() => null);
    const isBusy = answer !== null && !answer.isLive && (answer.status === 429 || answer.status === 503);
    if (answer === null || (wasLive && isBusy)) {
      this.#showOffline();
      return this.#loadIn(RETRY_INTERVAL_MS);
    }
    if (wasLive && this.#isInUse()) return this.#loadIn(LIVE_INTERVAL_MS);
    replaceContent(this, answer.html);
    this.toggleAttribute("live", answer.isLive);
    if (answer.isLive) this.#loadIn(LIVE_INTERVAL_MS);
  }

  #showOffline() {
    if (this.querySelector(":scope > .offline")) return;
    const note = document.createElement("p");
    note.className = "callout warning offline";
    note.role = "status";
    note.textContent = "The server doesn't answer just now. Trying again.";
    this.prepend(note);
  }
}
customElements.define("sandur-fragment", Fragment);

/** @param {Element} button */
async function copyCode(button) {
  const code = button.parentElement?.querySelector("code");
  if (!code) return;
  try {
    await navigator.clipboard.writeText(code.textContent);
  } catch {
    // Over plain HTTP a page has no clipboard.
    getSelection()?.selectAllChildren(code);
    return announce("Selected. Copy it with the keyboard");
  }
  button.classList.add("copied");
  setTimeout(() => button.classList.remove("copied"), COPIED_MS);
  announce("Copied");
}

/** Choosing what the system has goes back to following the system. The server reads the cookie, so nothing flashes. */
function toggleTheme() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const shown = root.dataset.theme === "system" ? system : root.dataset.theme;
  const next = shown === "dark" ? "light" : "dark";
  root.dataset.theme = next === system ? "system" : next;
  const path = new URL(document.baseURI).pathname;
  document.cookie = `sandur_theme=${root.dataset.theme}; Path=${path}; Max-Age=${YEAR_SECONDS}; SameSite=Lax`;
}

/** @param {Node} target */
function closeMenusAround(target) {
  for (const menu of document.querySelectorAll("details.menu[open]")) {
    if (!menu.contains(target)) menu.removeAttribute("open");
  }
}

document.addEventListener("click", ({ target }) => {
  if (!(target instanceof Element)) return;
  closeMenusAround(target);
  const copy = target.closest("[data-copy]");
  if (copy) copyCode(copy);
  if (target.closest("[data-theme-toggle]")) toggleTheme();
});

document.addEventListener("keyup", ({ key, target }) => {
  if (!(target instanceof Element)) return;
  if (key === "Tab") closeMenusAround(target);
  const menu = key === "Escape" ? target.closest("details.menu[open]") : null;
  menu?.removeAttribute("open");
  menu?.querySelector("summary")?.focus();
});

// Only the look changes. A form that is sent twice has its effect once.
document.addEventListener("submit", ({ defaultPrevented, submitter }) => {
  if (!defaultPrevented) submitter?.classList.add("busy");
});

window.addEventListener("pageshow", () => {
  for (const button of document.querySelectorAll(".busy")) button.classList.remove("busy");
});

const invalid = document.querySelector("[aria-invalid]");
if (invalid instanceof HTMLElement) invalid.focus();
