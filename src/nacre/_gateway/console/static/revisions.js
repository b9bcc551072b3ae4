import { ask, watch } from "./api.js";
import { empty, fill, h, heading, lines, link, noSandboxes, notice, pill, select, when } from "./dom.js";
import { findingList, sentences } from "./proposal.js";

const TONES = { loaded: "good", failed: "bad", pending: "warn" };
const MARKS = { "+": "ins", "-": "del", "@": "span.hunk", " ": "span" };

function result({ granted, removed, undecided }) {
  if (granted.length) return "allows more than";
  if (undecided.length) return "may allow more than";
  return removed.length ? "allows less than" : "allows the same as";
}

function detail(version, sandbox, change, about) {
  const section = (title, content) => h("section", h("h3", title), content);
  const findings = change.findings.filter(({ category }) => category !== "undecided");
  return [
    h("h2", `Revision ${version} ${result(change)} ${change.against}`),
    change.granted.length && section("Grants", sentences("granted", change.granted)),
    change.removed.length && section("Takes away", sentences("removed", change.removed)),
    findings.length && section("Findings", findingList(findings, about)),
    change.undecided.map((why) => notice("warn", `These lists may be incomplete: ${why}`)),
    change.lines.length && section("Text", h("pre.diff", { tabindex: 0 }, change.lines.map((line) => h(MARKS[line[0]], line)))),
    h("details", h("summary", "The whole policy"), h("pre", { tabindex: 0 }, lines(change.text))),
    sandbox && about.may.platform && h("a", { href: link("lab", { sandbox }) }, "Try the latest revision in the Lab"),
  ];
}

export async function revisionsPage(root, { query, about, signal, remember }) {
  const names = (await ask("sandboxes", {}, signal)).sandboxes.map(({ name }) => name);
  const body = h("div.stack");
  let watching = new AbortController();

  function choose(sandbox) {
    watching.abort();
    watching = new AbortController();
    const ended = AbortSignal.any([signal, watching.signal]);
    const [list, pane] = [h("ol.card.flush.timeline"), h("article.card.change")];
    const [warning, split] = [h("div"), h("div.split", list, pane)];
    let shown;

    async function open(version) {
      for (const button of list.querySelectorAll("button")) button.ariaCurrent = String(button.value === String(version));
      if (shown === version) return;
      shown = version;
      fill(pane, h("p.dim", "Proving what changed…"));
      const content = await ask("revision", { sandbox, version }, ended).then(
        (change) => detail(version, sandbox, change, about),
        (error) => notice("bad", error.message),
      );
      if (shown === version) fill(pane, content);
    }

    function entry({ version, status, created, error }) {
      const onclick = () => (remember({ version }), open(version));
      const state = pill(TONES[status] ?? "plain", status === "loaded" ? "in force" : status);
      return h("li", h("button", { onclick, value: version, "data-focus": version }, h("strong", `Revision ${version}`), state, h("small", when(created)), error && h("small", lines(error))));
    }

    function show({ revisions, overridden }) {
      if (!revisions.length) {
        return fill(body, empty("No global policy", "If one is set, it applies in place of every sandbox's own.", "nacre policy set --global --policy FILE"));
      }
      if (!split.isConnected) fill(body, warning, split);
      fill(warning, overridden && notice("warn", "A global policy is set, and applies in place of these."));
      fill(list, revisions.map(entry));
      open((revisions.find(({ version }) => String(version) === String(query.version)) ?? revisions[0]).version);
    }

    watch("revisions", { sandbox }, ended, show, (error) => fill(body, notice("bad", error.message)));
  }

  const first = query.sandbox ?? names[0] ?? "";
  const options = [...new Set([...names, first, ""])].filter((name) => name || about.may.platform).map((name) => [name, name || "Global policy"]);
  const picker = select("Policy of", options, first, (sandbox) => (remember({ sandbox, version: "" }), choose(sandbox)));
  fill(root, heading("Revisions", "What each change to a policy granted and took away, as the prover sees it.", options.length && picker), body);
  if (first || about.may.platform) choose(first);
  else fill(body, noSandboxes());
}
