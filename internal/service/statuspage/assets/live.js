// Keeps a page up to date. It fetches the page again and changes only the nodes that
// differ, so typed text, the focus, a selection and scroll positions stay as they are.

const shortestPauseMs = 3000;
// A page that is slow to make, such as a search, keeps the service busy for a fifth of the time at most.
const pausePerLoadTime = 4;
const longestPauseMs = 30000;
// Longer than the service waits for MongoDB, so that its own explanation arrives.
const timeoutMs = 15000;
const pausedKey = "leased.paused";

/** @param {string} id */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const live = /** @type {HTMLInputElement} */ (element("live"));

/**
 * One change of the page, and the nodes that it would alter, move or remove.
 * @typedef {{disturbs: Node[], apply: () => void}} Change
 */

/**
 * Names each child, so that it is recognised when siblings come and go: an element by its id,
 * or else by its kind and its number among that kind, and a text by the element before it.
 * @param {Node} parent
 * @returns {Map<string, ChildNode>}
 */
function childrenByKey(parent) {
  const children = new Map();
  const counts = new Map();
  let elementKey = "";
  for (const child of parent.childNodes) {
    if (child instanceof Element) {
      const kind = child.id || `${child.nodeName}.${child.getAttribute("class")}`;
      counts.set(kind, (counts.get(kind) ?? 0) + 1);
      elementKey = `${kind} ${counts.get(kind)}`;
      children.set(elementKey, child);
    } else {
      children.set(`after ${elementKey}`, child);
    }
  }
  return children;
}

/**
 * The changes that give an element the children of another.
 * @param {Element} shown
 * @param {Element} fresh
 * @returns {Generator<Change>}
 */
function* childChanges(shown, fresh) {
  const have = childrenByKey(shown);
  const want = childrenByKey(fresh);
  /** @type {ChildNode[]} */
  const unplaced = [];
  for (const [key, child] of have) {
    if (want.has(key)) {
      unplaced.push(child);
    } else {
      yield { disturbs: [child], apply: () => child.remove() };
    }
  }
  for (const [key, wanted] of want) {
    const child = have.get(key);
    const next = unplaced[0] ?? null;
    if (!child) {
      yield { disturbs: [], apply: () => shown.insertBefore(wanted, next) };
      continue;
    }
    if (child !== next) {
      yield { disturbs: [child], apply: () => shown.insertBefore(child, next) };
    }
    unplaced.splice(unplaced.indexOf(child), 1);
    yield* nodeChanges(child, wanted);
  }
}

/**
 * @param {Node} shown
 * @param {Node} fresh
 * @returns {Generator<Change>}
 */
function* nodeChanges(shown, fresh) {
  if (shown.isEqualNode(fresh)) {
    return;
  }
  if (!(shown instanceof Element && fresh instanceof Element)) {
    yield { disturbs: [shown], apply: () => (shown.nodeValue = fresh.nodeValue) };
    return;
  }
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (value !== shown.getAttribute(name)) {
      yield { disturbs: [], apply: () => (value === null ? shown.removeAttribute(name) : shown.setAttribute(name, value)) };
    }
  }
  yield* childChanges(shown, fresh);
}

/** @param {Node} node */
function isSelected(node) {
  const selection = getSelection();
  return selection !== null && !selection.isCollapsed && selection.containsNode(node, true);
}

/**
 * Applies all of a fresh page or, if that would change selected text, none of it.
 * @param {Document} fresh
 */
function show(fresh) {
  const part = (/** @type {string} */ id) => /** @type {HTMLElement} */ (fresh.getElementById(id));
  const failed = part("problem").hasChildNodes();
  // Under a problem, the last content stays, with the time at which it was true.
  const ids = failed ? ["problem"] : ["problem", "clock", "content"];
  const changes = ids.flatMap((id) => [...childChanges(element(id), part(id))]);
  const selecting = changes.some((change) => change.disturbs.some(isSelected));
  element("selecting").hidden = !selecting;
  element("content").classList.toggle("stale", failed);
  if (selecting) {
    return;
  }
  const focused = document.activeElement;
  for (const change of changes) {
    change.apply();
  }
  // A row that moves loses the focus.
  if (focused instanceof HTMLElement && focused !== document.activeElement) {
    focused.focus({ preventScroll: true });
  }
}

/** Returns this page as it is now, or null if the instance sent none. */
async function load() {
  try {
    // Not location.href: fetch refuses an address with a password in it.
    const response = await fetch(location.origin + location.pathname + location.search, { signal: AbortSignal.timeout(timeoutMs) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    return page.getElementById("problem") ? page : null;
  } catch {
    return null;
  }
}

async function refresh() {
  const started = performance.now();
  if (live.checked && !document.hidden) {
    const fresh = await load();
    element("unreachable").hidden = fresh !== null;
    if (fresh === null) {
      element("content").classList.add("stale");
    } else if (live.checked) {
      show(fresh);
    }
  }
  // A load that failed spent its time waiting, not working, and the reader wants to see the recovery.
  const stale = element("content").classList.contains("stale");
  const pause = stale ? 0 : pausePerLoadTime * (performance.now() - started);
  setTimeout(refresh, Math.min(Math.max(pause, shortestPauseMs), longestPauseMs));
}

function recallChoice() {
  live.checked = localStorage.getItem(pausedKey) === null;
}

live.checked = true;
element("switch").hidden = false;
setTimeout(refresh, shortestPauseMs);
live.addEventListener("change", () => (live.checked ? localStorage.removeItem(pausedKey) : localStorage.setItem(pausedKey, "yes")));
// The choice may have been made on a later page, before the visitor came back, or in another tab.
addEventListener("pageshow", recallChoice);
addEventListener("storage", recallChoice);
recallChoice();
