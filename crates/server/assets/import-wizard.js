// Connects the import wizard's pages to the picks: ticking tables, posting them for a review, and holding back the import
// of a review that is not of the current picks.

import { announce } from "./console.js";
import { editChoices } from "./import-options.js";
import { Picks, isNamespace } from "./import-picks.js";
import { showTickState } from "./tick-all.js";

/** @typedef {import("./import-picks.js").Source} Source */

const MAX_LISTED_PICKS = 100;

/** @param {string} id */
const byId = (id) => document.getElementById(id);

/** @param {number} number */
const grouped = (number) => number.toLocaleString("en-US");

/** What both pages share: the form that posts the picks for a review, and the buttons for their options. */
class PicksForm {
  /** @param {HTMLFormElement} form */
  constructor(form) {
    this.form = form;
    this.picks = new Picks(form.dataset.store ?? "");
    form.addEventListener("formdata", ({ formData }) => {
      formData.set("picks", JSON.stringify(this.picks));
      formData.set("mode", this.picks.mode);
      formData.set("revision", this.picks.revision);
    });
    document.addEventListener("click", ({ target }) => {
      const key = target instanceof Element && target.closest("[data-options]")?.getAttribute("data-options");
      if (key) this.editOptions(key);
    });
    // A page that the browser has kept may be older than the picks.
    window.addEventListener("pageshow", () => {
      this.picks.load();
      this.show();
    });
  }

  /** @param {string} key */
  labelOf(key) {
    /** @type {Source} */
    const { folder, namespace = [], name } = JSON.parse(key);
    if (folder === undefined) return (name === undefined ? namespace : [...namespace, name]).join(".");
    const root = `${this.form.dataset.root}/`;
    return folder.startsWith(root) ? folder.slice(root.length) : folder;
  }

  /** @param {string} key */
  editOptions(key) {
    const before = this.picks.entries.get(key) ?? {};
    editChoices(`Options of ${this.labelOf(key)}`, before, (choices) => {
      if (JSON.stringify(choices) === JSON.stringify(before)) return;
      this.picks.entries.set(key, choices);
      this.save();
      byId("review")?.focus();
    });
  }

  /** @param {string} [problem] Shown until the next change. */
  save(problem = "") {
    try {
      this.picks.save();
    } catch {
      problem = "The browser has no room for more picks. Tick whole namespaces, or import these first.";
    }
    byId("pick-problem")?.replaceChildren(problem);
    this.show();
  }

  show() {
    byId("review")?.toggleAttribute("disabled", this.picks.entries.size === 0);
  }
}

class PickPage extends PicksForm {
  /**
   * @param {HTMLFormElement} form
   * @param {HTMLElement} listing
   */
  constructor(form, listing) {
    super(form);
    this.listing = listing;
    // The listing loads after the page.
    new MutationObserver(() => this.showTicks()).observe(listing, { childList: true, subtree: true });
    listing.addEventListener("change", ({ target }) => {
      if (target instanceof HTMLInputElement && target.type === "checkbox") this.readTicks();
    });
    form.addEventListener("change", ({ target }) => {
      if (!(target instanceof HTMLInputElement) || target.name !== "mode") return;
      this.picks.mode = target.value;
      this.save();
    });
    byId("untick-all")?.addEventListener("click", () => this.untick([...this.picks.entries.keys()]));
    byId("by-path")?.querySelector("button")?.removeAttribute("disabled");
    byId("by-path")?.addEventListener("submit", (event) => {
      event.preventDefault();
      this.pickByPath();
    });
  }

  boxes() {
    return [...this.listing.querySelectorAll("input")].filter((input) => input.hasAttribute("data-pick"));
  }

  readTicks() {
    const boxes = this.boxes().filter((box) => !box.disabled);
    for (const box of boxes) if (!box.checked) this.picks.entries.delete(box.value);
    this.tick(boxes.filter((box) => box.checked).map((box) => box.value));
  }

  pickByPath() {
    const field = byId("field-path");
    if (!(field instanceof HTMLInputElement)) return;
    const path = field.value.trim().replace(/^\.(\/|$)|\/$/g, "");
    const isLocation = path.startsWith("/") || path.includes("://");
    const folder = isLocation ? path : [this.form.dataset.root, path].filter(Boolean).join("/");
    field.value = "";
    this.tick([JSON.stringify({ folder })]);
  }

  /** @param {string[]} keys */
  tick(keys) {
    const limit = Number(this.form.dataset.limit);
    const hadRoom = this.picks.add(keys, limit);
    this.save(hadRoom ? "" : `A review takes at most ${grouped(limit)} tables. Import these, and then add the rest.`);
    announce(byId("pick-count")?.textContent ?? "");
  }

  /** @param {string[]} keys */
  untick(keys) {
    for (const key of keys) this.picks.entries.delete(key);
    this.save();
    // The button that had the focus is gone.
    byId("pick-count")?.focus();
  }

  /** @override */
  show() {
    super.show();
    const keys = [...this.picks.entries.keys()];
    const items = keys.slice(-MAX_LISTED_PICKS).flatMap((key) => this.itemOf(key));
    if (keys.length > items.length) {
      const rest = document.createElement("li");
      rest.className = "hint";
      rest.textContent = `${grouped(keys.length - items.length)} earlier picks are not listed.`;
      items.unshift(rest);
    }
    byId("pick-count")?.replaceChildren(`${keys.length === 0 ? "Nothing" : grouped(keys.length)} picked`);
    byId("pick-list")?.replaceChildren(...items);
    for (const id of ["pick-list", "untick-all"]) byId(id)?.toggleAttribute("hidden", keys.length === 0);
    for (const input of this.form.querySelectorAll("input")) {
      if (input.name === "mode") input.checked = input.value === this.picks.mode;
    }
    this.showTicks();
  }

  showTicks() {
    for (const box of this.boxes()) {
      box.disabled = this.picks.covers(box.value);
      box.checked = box.disabled || this.picks.entries.has(box.value);
    }
    showTickState();
  }

  /**
   * @param {string} key
   * @returns {Element[]}
   */
  itemOf(key) {
    const template = document.querySelector("template");
    const item = template?.content.firstElementChild?.cloneNode(true);
    if (!(item instanceof Element)) return [];
    const label = this.labelOf(key);
    const choices = this.picks.entries.get(key) ?? {};
    const remarks = [isNamespace(JSON.parse(key)) && "whole namespace", choices.as && `as ${choices.as}`];
    item.querySelector(".name")?.append(label);
    item.querySelector(".hint")?.append([...remarks, ...Object.keys(choices.options ?? {})].filter(Boolean).join(", "));
    item.querySelector("[data-options]")?.setAttribute("aria-label", `Options of ${label}`);
    item.querySelector("[data-options]")?.setAttribute("data-options", key);
    item.querySelector("[data-untick]")?.setAttribute("aria-label", `Untick ${label}`);
    item.querySelector("[data-untick]")?.addEventListener("click", () => this.untick([key]));
    return [item];
  }
}

class ReviewPage extends PicksForm {
  /** @param {HTMLFormElement} form */
  constructor(form) {
    super(form);
    const refusals = byId("refusals");
    refusals?.querySelector("button")?.addEventListener("click", () => {
      const { refused = "[]", accepted = "[]" } = refusals.dataset;
      this.picks.removeRefused(JSON.parse(refused), JSON.parse(accepted));
      this.save();
      if (this.picks.entries.size === 0) location.assign(form.action);
      else form.requestSubmit(byId("review"));
    });
  }

  /** @override */
  show() {
    super.show();
    const isCurrent = this.picks.revision !== "" && this.picks.revision === this.form.dataset.revision;
    // A tab without picks, such as that of someone who was sent the review, may import just what it shows.
    const isOutdated = this.picks.revision !== "" && !isCurrent;
    this.form.hidden = !isOutdated;
    byId("run")?.toggleAttribute("disabled", isOutdated);
    byId("refusals")?.toggleAttribute("hidden", !isCurrent);
    for (const button of document.querySelectorAll("[data-options]")) {
      button.toggleAttribute("hidden", !this.picks.entries.has(button.getAttribute("data-options") ?? ""));
    }
  }
}

/** `<sandur-imported>` is on the page of a run that succeeded. The picks are done with, unless they have changed since. */
class Imported extends HTMLElement {
  connectedCallback() {
    const picks = new Picks(this.dataset.store ?? "");
    if (picks.revision === this.dataset.revision) picks.forget();
  }
}
customElements.define("sandur-imported", Imported);

const form = byId("picks");
const listing = byId("listing");
if (form instanceof HTMLFormElement) (listing ? new PickPage(form, listing) : new ReviewPage(form)).show();
