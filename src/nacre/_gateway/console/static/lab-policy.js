// The Lab's policy: a switch for each rule, and the text.

import { fill, h, keyChip, lines } from "./dom.js";

const named = (path) => path.replace(/^\/usr(\/local)?\/bin\/(?=[^*]*$)/, "");

export function policyPanel(state, changed) {
  const [rules, problems, gutter] = [h("ul.rules"), h("div.problems", { role: "status" }), h("pre.gutter", { "aria-hidden": "true" })];
  const text = h("textarea", { "aria-label": "policy.yaml", spellcheck: "false", wrap: "off", autocapitalize: "off" });
  const editor = h("div.editor", { hidden: true }, gutter, text);
  const off = h("small", { hidden: true });
  const mode = h("button.quiet", { onclick: () => edit(editor.hidden) }, "Edit as YAML");
  const element = h("section.policy", h("div.title", h("h2", "Policy"), mode), h("div.card.flush", rules, editor), off, problems);
  let faulty = [];
  let timer;

  function number() {
    const count = (text.rows = text.value.split("\n").length + 1) - 1;
    fill(gutter, Array.from({ length: count }, (_, at) => h(faulty.includes(at + 1) ? "b" : "span", at + 1)));
  }

  function edit(on, line) {
    editor.hidden = off.hidden = !(rules.hidden = on);
    element.classList.toggle("editing", on);
    fill(mode, on ? "Show switches" : "Edit as YAML");
    if (!line) return;
    const before = text.value.split("\n").slice(0, line);
    text.setSelectionRange(before.join("\n").length - before.at(-1).length, before.join("\n").length);
    text.focus({ preventScroll: true });
    gutter.children[line - 1]?.scrollIntoView({ block: "center" });
  }

  function item({ key, title, source, line, programs, places }) {
    const onchange = ({ target }) => {
      state.disabled = target.checked ? state.disabled.filter((other) => other !== key) : [...state.disabled, key];
      changed();
    };
    const toggle = h("input", { type: "checkbox", role: "switch", checked: !state.disabled.includes(key), onchange, "data-focus": key });
    const origin = line
      ? h("button.quiet", { onclick: () => edit(true, line), "aria-label": `Edit ${title}`, "data-focus": `edit ${key}` }, "Edit")
      : h("small", source === "provider" ? "provider" : "approved");
    return h(
      "li",
      h("div.title", h("label", toggle, source === "provider" ? keyChip(title) : h("code", h("b", title))), origin),
      places.map(({ place, access }) => h("p", h("code", place), h("small", access))),
      h("p.dim", `for ${[...new Set(programs.map(named))].join(", ") || "no program"}`),
    );
  }

  function update(answer) {
    if (answer.rules) fill(rules, answer.rules.length ? answer.rules.map(item) : h("li.dim", "No network rules."));
    const unused = answer.rules?.filter(({ key }) => state.disabled.includes(key)).map(({ title }) => title);
    if (unused) fill(off, unused.length && `Switched off: ${unused.join(", ")}`);
    fill(problems, answer.problems.map((problem) => h(`p.notice.${problem.warning ? "warn" : "bad"}`, lines(problem.text))));
    faulty = answer.problems.map(({ line }) => line);
    number();
  }

  text.value = state.policy;
  text.oninput = () => {
    state.policy = text.value;
    number();
    clearTimeout(timer);
    timer = setTimeout(changed, 300);
  };
  return [element, update];
}
