// DOM helpers. Users' and models' text enters the page only as text nodes.

const $ = (id) => document.getElementById(id);
const isPresent = (value) => value !== null && value !== undefined && value !== false;

/** `attributes` is a class name, or an object such as `{ class: "a", onclick }`. */
function createElement(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(typeof attributes === "string" ? { class: attributes } : attributes)) {
    if (typeof value === "function") node[name] = value;
    else if (value !== null && value !== undefined) node.setAttribute(name, value);
  }
  node.append(...children.filter(isPresent));
  return node;
}

/** Replace a node's children. If one had the focus, it moves to the new child with that `data-key`, or to the node. */
function replaceContent(node, ...children) {
  const focused = node.contains(document.activeElement) && document.activeElement;
  node.replaceChildren(...children.filter(isPresent));
  if (!focused) return;
  const candidates = [...node.querySelectorAll("[data-key]")];
  focusElement(candidates.find((child) => child.dataset.key === focused.dataset.key) ?? node);
}

/** Focus any element, without scrolling and without making it a Tab stop. */
function focusElement(node) {
  if (node.tabIndex < 0) node.tabIndex = -1;
  node.focus({ preventScroll: true });
}

/** Scroll to a node's top, unless it is in the upper third of the viewport. */
function scrollToTop(node) {
  const { top } = node.getBoundingClientRect();
  if (top < 0 || top > innerHeight / 3) node.scrollIntoView();
}

// The view's state is stored in the URL fragment, as in "#doc=test-3&trial=2", so that links, Back and reload work.

/** The `history.state` of entries that this page has rendered. */
const VISITED = "visited";

const urlState = {
  subscribers: [],
  rendered: null,

  get current() {
    return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  },

  /** The fragment of the current state with `change` applied. Null or "" removes a key. */
  getHref(change) {
    const entries = Object.entries({ ...this.current, ...change });
    return `#${new URLSearchParams(entries.filter(([, value]) => isPresent(value) && value !== ""))}`;
  },

  /** Apply `change`. With `replace` it adds no history entry, as when typing a search. */
  update(change, { replace = false } = {}) {
    const href = this.getHref(change);
    history[replace || href === this.getHref({}) ? "replaceState" : "pushState"](VISITED, "", href);
    this.notify();
  },

  /** Call `render(state, previous)` after each change, and once now with `previous` as null. */
  subscribe(render) {
    this.subscribers.push(render);
    render((this.rendered = this.current), null);
  },

  /** Call `callback(state)` when an external link is followed. On Back and reload, the browser restores the scroll. */
  onExternalLink(callback) {
    this.subscribe((state) => {
      if (history.state === VISITED) return;
      history.replaceState(VISITED, "");
      callback(state);
    });
  },

  notify() {
    const previous = this.rendered;
    this.rendered = this.current;
    for (const render of this.subscribers) render(this.rendered, previous);
  },

  /** Synchronize a select or an input with `key`. Its input events also apply the change `reset`. */
  bindControl(control, key, reset = {}) {
    const replace = control.tagName === "INPUT";
    control.addEventListener("input", () => this.update({ ...reset, [key]: control.value }, { replace }));
    this.subscribe((state) => {
      if (control.value !== (state[key] ?? "")) control.value = state[key] ?? "";
      if (control.selectedIndex < 0) control.selectedIndex = 0;
    });
  },
};

addEventListener("hashchange", () => urlState.notify());

// A listbox holds the focus itself, so it is one Tab stop and rendering it again cannot drop the focus.

const KEY_OFFSETS = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, End: Infinity, Home: -Infinity };

/** The index to which a key event moves in a list of `length` items, or null if it is no navigation key. */
function getNextIndex(event, index, length) {
  if (!(event.key in KEY_OFFSETS) || event.altKey || event.metaKey || !length) return null;
  event.preventDefault();
  return Math.max(0, Math.min(length - 1, index + KEY_OFFSETS[event.key]));
}

/**
 * Make `node` a listbox that calls `onSelect(key, { byKeyboard })`.
 * Returns `render(items, selectedKey)`, where an item is `{ key, label, detail }`.
 */
function createListbox(node, onSelect) {
  let keys = [];
  let selectedIndex = -1;
  node.classList.add("listbox");
  Object.assign(node, { role: "listbox", tabIndex: 0 });
  node.onkeydown = (event) => {
    const index = getNextIndex(event, selectedIndex, keys.length);
    if (index !== null && index !== selectedIndex) onSelect(keys[(selectedIndex = index)], { byKeyboard: true });
  };

  return function render(items, selectedKey) {
    keys = items.map((item) => item.key);
    selectedIndex = keys.indexOf(selectedKey);
    const rows = document.createDocumentFragment();
    items.forEach(({ key, label, detail }, index) => {
      const onclick = () => onSelect(key, { byKeyboard: false });
      const attributes = { id: `${node.id}-${index}`, role: "option", "aria-selected": key === selectedKey, onclick };
      rows.append(createElement("li", attributes, label, createElement("span", "detail", detail)));
    });
    const { scrollTop } = node;
    node.replaceChildren(rows);
    node.scrollTop = scrollTop;

    const selected = $(`${node.id}-${selectedIndex}`);
    node.setAttribute("aria-activedescendant", selected?.id ?? "");
    if (!selected) return;
    // scrollIntoView would scroll the page as well as the list.
    const minScrollTop = selected.offsetTop + selected.offsetHeight - node.clientHeight;
    node.scrollTop = Math.min(Math.max(scrollTop, minScrollTop), selected.offsetTop);
  };
}

// Passages as numbered lines, and the links between a review and its reply. A span is [first line, last line].

const GUTTER = 56;

/** A row for each line, with a bar for each tag sequence in `bars`, such as `{ gold: "OBI", predicted: "OBO" }`. */
function createLineRows(lines, bars) {
  return lines.map((line, index) => {
    const marks = Object.entries(bars).map(([kind, tags]) => createElement("span", `bar ${kind} ${tags[index]}`));
    return createElement("div", "line", createElement("small", "", index), ...marks, createElement("p", "", line));
  });
}

/** Two columns `{ title, rows }`, with a curve and two buttons for each link `{ spans, kind }`. */
function createPairView(columns, links) {
  const sides = columns.map((column) => column.rows);
  for (const link of links) addLinkButtons(link, sides);
  const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  const [left, right] = columns.map(({ title, rows }) =>
    createElement("div", "", createElement("h4", "", title), ...rows));
  const pair = createElement("div", "pair", left, svg, right);
  new ResizeObserver(() => drawCurves(svg, links, sides)).observe(pair);
  return pair;
}

/** Give each end of a link a button to the other end. Hovering over or focusing either one highlights both ends. */
function addLinkButtons({ spans, kind }, sides) {
  const rows = spans.map(([first, last], side) => sides[side].slice(first, last + 1));
  const setHighlight = (isOn) => rows.flat().forEach((row) => row.classList.toggle("highlighted", isOn));
  const formatSpan = ([first, last]) => (first === last ? `${first}` : `${first}–${last}`);
  const buttons = [`→ ${formatSpan(spans[1])}`, `← ${formatSpan(spans[0])}`].map((label, side) => {
    const button = createElement("button", { class: `link ${kind}`, type: "button" }, label);
    button.onmouseenter = button.onfocus = () => setHighlight(true);
    button.onmouseleave = button.onblur = () => setHighlight(buttons.includes(document.activeElement));
    button.onclick = () => {
      for (const end of [-1, 0]) rows[1 - side].at(end).scrollIntoView({ block: "nearest" });
      focusElement(buttons[1 - side]);
    };
    rows[side].at(-1).lastChild.append(" ", button);
    return button;
  });
}

function drawCurves(svg, links, sides) {
  const origin = svg.getBoundingClientRect().top;
  const getCenter = ([first, last], rows) =>
    (rows[first].getBoundingClientRect().top + rows[last].getBoundingClientRect().bottom) / 2 - origin;
  const paths = links.map(({ spans, kind }) => {
    const [from, to] = spans.map((span, side) => getCenter(span, sides[side]));
    const path = document.createElementNS(svg.namespaceURI, "path");
    path.setAttribute("d", `M0 ${from}C${GUTTER / 2} ${from} ${GUTTER / 2} ${to} ${GUTTER} ${to}`);
    path.setAttribute("class", kind);
    return path;
  });
  svg.replaceChildren(...paths);
}
