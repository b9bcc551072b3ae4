import { ask, watch } from "./api.js";
import { fill, h, heading, keyChip, noSandboxes, notice, select, table } from "./dom.js";
import { picture } from "./picture.js";

const row = ({ programs, place, access, checked, credentials, rule }) =>
  h(
    "tr",
    h("td.program", h("code", h("b", place))),
    h("td.program", programs.map((program) => [h("code", program), " "])),
    h(checked ? "td.wide" : "td.wide.caution", access),
    h("td", credentials.map(keyChip)),
    h("td.rule", h("code.dim", rule)),
  );

export async function reachPage(root, { query, signal, remember }) {
  const names = (await ask("sandboxes", {}, signal)).sandboxes.map(({ name }) => name);
  const about = "Which program may reach which host, and with whose credential.";
  if (!names.length) return fill(root, heading("Reach", about), noSandboxes());
  const body = h("div.stack");
  let watching = new AbortController();

  function show(data) {
    const header = ["Host", "Programs", "May send", "Credential", "Rule"];
    fill(body, h("div.card", picture(data)), data.grants.length && table("grants", header, h("tbody", data.grants.map(row))));
  }

  function choose(sandbox) {
    remember({ sandbox });
    watching.abort();
    watching = new AbortController();
    const refused = (error) => fill(body, notice("bad", error.message));
    watch("reach", { sandbox }, AbortSignal.any([signal, watching.signal]), show, refused);
  }

  const first = query.sandbox || names[0];
  const options = [...new Set([...names, first])].map((name) => [name, name]);
  fill(root, heading("Reach", about, select("Sandbox", options, first, choose)), body);
  choose(first);
}
