// The Lab's actions, each with the steps that decide it.

import { field, fill, h, keyChip, lines, notice, pill } from "./dom.js";

const MAX_ACTIONS = 64;
const VERDICTS = { allow: ["good", "Allowed"], deny: ["bad", "Blocked"], audit: ["warn", "Audited"], invalid: ["plain", "Invalid"] };

const head = (title, rows) => h("figure", h("figcaption", title), h("pre", rows.map((row) => h("span", row))));
const withPlaceholders = (line) => line.split(/(openshell:resolve:env:\w+)/).map((part, at) => (at % 2 ? h("i", part) : part));
const withKeys = (parts) => parts.map(({ text, key }) => text ?? h("span.key", `the real ${key} key`));

function step({ name, verdict, explanation, fix, notes = [], sent, received }, action) {
  return h(
    `li.${verdict}`,
    h("p", h("strong", name), " ", lines(explanation)),
    notes.map((note) => h("small", note)),
    fix && h("small", lines(fix)),
    sent && head("The agent sends", sent.map(withPlaceholders)),
    received && head(`${URL.parse(action.url)?.host ?? "The host"} would get`, received.map(withKeys)),
  );
}

function row(action, open) {
  const [verdict, body] = [h("span.verdict"), h("div.trace")];
  const request = `${action.program.split("/").at(-1)} ${action.method} ${action.url.replace(/^https?:\/\//, "")}`;
  const summary = h("summary", h("span", h("strong", action.title), h("code.dim", { title: request }, request)), verdict);
  const element = h("details.action", { name: "action", open }, summary, body);
  let last;
  function update(result) {
    const keys = result.verdict === "deny" ? [] : result.steps.flatMap((each) => each.keys ?? []);
    fill(verdict, keys.map(keyChip), pill(...VERDICTS[result.verdict]));
    fill(body, result.error ? notice("bad", result.error) : h("ol.steps", result.steps.map((each) => step(each, action))));
    if (last && last !== result.verdict) verdict.animate({ scale: [1.25, 1] }, motion());
    last = result.verdict;
  }
  return { element, update };
}

const motion = () => (matchMedia("(prefers-reduced-motion)").matches ? 0 : 400);

function form(add) {
  const input = (name, value, more) => h("input", { name, value, required: true, spellcheck: "false", autocomplete: "off", ...more });
  const area = (name, placeholder) => h("textarea", { name, placeholder, rows: 2, spellcheck: "false" });
  function onsubmit(event) {
    event.preventDefault();
    const { program, method, url, headers, body } = Object.fromEntries(new FormData(event.target));
    add({ title: "Your request", program, method: method.trim(), url, body, headers: headers.split(/\r?\n/).filter((line) => line.trim()) });
  }
  return h(
    "details.card.own",
    h("summary", "Try a request of your own"),
    h(
      "form",
      { onsubmit },
      field("Method", input("method", "GET", { maxlength: 20 })),
      field("Program", input("program", "/usr/bin/gh")),
      field("URL", input("url", "https://api.github.com/user")),
      field("Headers", area("headers", "Authorization: Bearer $GITHUB_TOKEN")),
      field("Body", area("body", "JSON, for GraphQL, JSON-RPC or MCP")),
      h("button.primary", "Fire"),
    ),
  );
}

export function actionsPanel(state, changed) {
  const rows = state.actions.map((action, at) => row(action, at === 0));
  const list = h("div.card.flush", rows.map(({ element }) => element));
  const tally = h("span.dim", { role: "status" });

  function add(action) {
    if (rows.length === MAX_ACTIONS) {
      state.actions.shift();
      rows.shift().element.remove();
    }
    state.actions.push(action);
    rows.push(row(action, false));
    list.appendChild(rows.at(-1).element).open = true;
    changed();
  }

  function update({ results }) {
    list.classList.toggle("stale", !results);
    if (!results) return fill(tally, "waiting for a valid policy");
    results.forEach((result, at) => rows[at].update(result));
    const count = (...verdicts) => results.filter(({ verdict }) => verdicts.includes(verdict)).length;
    fill(tally, `${count("allow", "audit")} allowed, ${count("deny")} blocked`);
  }

  return [h("section.actions", h("div.title", h("h2", "Actions"), tally), list, form(add)), update];
}
