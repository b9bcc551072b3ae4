// Builds the page. Every string passes through here and becomes text, never markup.

// What draws nothing, passes for a space, or reorders its neighbours.
const UNSEEN = /((?! )[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])/gu;
const NAMED = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };

const spell = (char) => NAMED[char] ?? `\\u{${char.codePointAt(0).toString(16)}}`;

export const visible = (text) => String(text).replace(UNSEEN, spell);

function nodes(children) {
  return children.flat(Infinity).flatMap((child) => {
    if (child instanceof Node) return child;
    if (!child) return [];
    return String(child).split(UNSEEN).map((part, at) => (at % 2 ? h("mark", spell(part)) : part));
  });
}

function build(make, name, children) {
  const [tag, ...classes] = name.split(".");
  const element = make(tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value === true) element.setAttribute(key, "");
    else if (value !== false && value != null) element.setAttribute(key, visible(value));
  }
  element.append(...nodes(children));
  return element;
}

/** As in h("a.button", {href}, "text", node, [more]). A false or empty child is left out. */
export const h = (name, ...children) => build((tag) => document.createElement(tag), name, children);

export const svg = (name, ...children) =>
  build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), name, children);

/** Text whose line breaks are meant. */
export const lines = (text) =>
  text.replace(/\n$/, "").split("\n").map((line, at) => [at && new Text("\n"), line]);

/** Replaces the children. The focus goes to the new element with the same `data-focus`. */
export function fill(parent, ...children) {
  const focus = parent.contains(document.activeElement) && document.activeElement.dataset.focus;
  parent.replaceChildren(...nodes(children));
  if (focus) parent.querySelector(`[data-focus="${CSS.escape(focus)}"]`)?.focus();
  return parent;
}

/** Sets the children, and leaves alone those that stay, with what is typed or selected in them. */
export function arrange(parent, wanted) {
  const staying = new Set(wanted);
  for (const child of [...parent.children]) if (!staying.has(child)) child.remove();
  wanted.forEach((child, at) => {
    if (parent.children[at] !== child) parent.insertBefore(child, parent.children[at] ?? null);
  });
}

export const link = (page, query = {}) => `#/${page}?${new URLSearchParams(query)}`;
export const pill = (tone, text) => h(`span.pill.${tone}`, text);
export const keyChip = (provider) => h("span.key", provider);
export const notice = (tone, text) => h(`p.notice.${tone}`, { role: "alert" }, lines(text));
export const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
export const field = (label, control) => h("label.field", h("span", label), control);

export const heading = (title, about, ...controls) =>
  h("div.heading", h("div", h("h1", title), h("p", about)), h("div.controls", controls));

export const empty = (title, about, command) =>
  h("div.empty", h("h2", title), h("p", about), command && h("code", command));

export const noSandboxes = () =>
  empty("No sandboxes yet", "Create one, and it appears here.", "nacre sandbox create --name dev");

/** `options` are [value, label] pairs. */
export function select(label, options, chosen, onchange) {
  const items = options.map(([value, text]) => h("option", { value, selected: value === chosen }, text));
  return field(label, h("select", { onchange: (event) => onchange(event.target.value) }, items));
}

export function table(name, header, body) {
  const cells = header.map((title) => h("th", { scope: "col" }, title));
  return h("div.card.flush", h(`table.${name}`, h("thead", h("tr", cells)), body));
}

export function when(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  const style = today ? { timeStyle: "medium" } : { dateStyle: "medium", timeStyle: "short" };
  const text = date.toLocaleString([], { ...style, hourCycle: "h23" }).replace(/\s/g, " ");
  return h("time", { datetime: date.toISOString(), title: date.toISOString() }, text);
}
