// The picks of one import. They are kept in the tab's session storage, so they outlast paging, reloading and going back.

/**
 * A folder, a catalog's table, or a namespace with all that is in it. Its JSON is its key.
 * @typedef {{folder?: string, namespace?: string[], name?: string}} Source
 */

/**
 * What a review takes besides the source.
 * @typedef {{as?: string, options?: Record<string, string | string[] | boolean>}} Choices
 */

/**
 * The keys of the namespaces that a source lies in.
 * @param {Source} source
 * @returns {string[]}
 */
function namespacesAround({ namespace = [], name }) {
  const levels = name === undefined ? namespace.slice(0, -1) : namespace;
  return levels.map((_, index) => JSON.stringify({ namespace: levels.slice(0, index + 1) }));
}

/** @param {Source} source */
export function isNamespace({ namespace, name }) {
  return namespace !== undefined && name === undefined;
}

export class Picks {
  /** @type {Map<string, Choices>} */
  entries = new Map();
  mode = "copy";
  /** Changes with the picks, and goes into a review's address. Empty if this tab has picked nothing. */
  revision = "";
  #store;

  /** @param {string} store The name that they are kept under. */
  constructor(store) {
    this.#store = store;
    this.load();
  }

  load() {
    const saved = JSON.parse(sessionStorage.getItem(this.#store) ?? "{}");
    this.entries = new Map(saved.entries);
    this.mode = saved.mode ?? "copy";
    this.revision = saved.revision ?? "";
  }

  /** Throws if the browser has no room, and then goes back to what was saved. */
  save() {
    const revision = crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);
    try {
      sessionStorage.setItem(this.#store, JSON.stringify({ entries: [...this.entries], mode: this.mode, revision }));
    } finally {
      this.load();
    }
  }

  forget() {
    sessionStorage.removeItem(this.#store);
    this.load();
  }

  /**
   * Whether a namespace around it is picked.
   * @param {string} key
   */
  covers(key) {
    return namespacesAround(JSON.parse(key)).some((above) => this.entries.has(above));
  }

  /**
   * A namespace takes the place of the picks inside it, which a review would otherwise get twice.
   * @param {string[]} keys
   * @param {number} limit
   * @returns {boolean} Whether all had room.
   */
  add(keys, limit) {
    const fresh = new Set(keys.filter((key) => !this.entries.has(key)));
    for (const key of this.entries.keys()) {
      if (namespacesAround(JSON.parse(key)).some((above) => fresh.has(above))) this.entries.delete(key);
    }
    const room = Math.max(limit - this.entries.size, 0);
    for (const key of [...fresh].slice(0, room)) this.entries.set(key, {});
    return fresh.size <= room;
  }

  /**
   * A picked namespace that holds a refused source is replaced by its accepted tables, which keep its options.
   * @param {Source[]} refused
   * @param {Source[]} accepted
   */
  removeRefused(refused, accepted) {
    const split = new Set(refused.flatMap(namespacesAround).filter((key) => this.entries.has(key)));
    for (const table of accepted) {
      const above = namespacesAround(table).find((key) => split.has(key));
      if (above) this.entries.set(JSON.stringify(table), { options: this.entries.get(above)?.options });
    }
    for (const key of [...split, ...refused.map((source) => JSON.stringify(source))]) this.entries.delete(key);
  }

  /** The `tables` of a review's request. */
  toJSON() {
    return [...this.entries].map(([key, choices]) => ({ ...JSON.parse(key), ...choices }));
  }
}
