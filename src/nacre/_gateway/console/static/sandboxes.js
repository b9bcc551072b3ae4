import { watch } from "./api.js";
import { fill, h, heading, keyChip, lines, link, noSandboxes, notice, pill, plural, table, when } from "./dom.js";

const TONES = { Ready: "good", Error: "bad", Stopped: "plain", Completed: "plain", Suspended: "warn" };
const LINKS = { decisions: "Decisions", reach: "Reach", revisions: "Revisions" };

const word = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

function row({ name, phase, message, labels, command, providers, revision, restarts, created, parent, quarantine, driver, image, gpu }) {
  const go = ([page, title]) =>
    h("a", { href: link(page, { sandbox: name }), "data-focus": `${page} ${name}`, "aria-label": `${title} of ${name}` }, title);
  const tags = Object.entries(labels).sort().map((pair) => pair.join("=")).join(" ");
  const typed = command.map(word).join(" ");
  const place = [driver !== "native" && driver, image, gpu && "GPUs"].filter(Boolean).join(" · ");
  const note = quarantine?.reason || message;
  return h(
    "tr",
    h("td", h("strong", name), parent && h("small", `subagent of ${parent}`), place && h("small", place), tags && h("small", tags)),
    h(
      "td",
      quarantine ? pill("bad", "Quarantined") : pill(TONES[phase] ?? "info", phase),
      quarantine && h("small.holder", `by ${quarantine.by}`),
      restarts && h("small", plural(restarts, "restart")),
    ),
    h("td.wide", typed ? h("code.clamp", { title: typed }, typed) : h("span.dim", "a login shell"), note && h("small.note", lines(note))),
    h("td", providers.map(keyChip)),
    h("td.dim.tight", revision && `revision ${revision}`),
    h("td.dim.tight", when(created)),
    h("td.links", Object.entries(LINKS).map(go)),
  );
}

export function sandboxesPage(root, { signal }) {
  const body = h("div");
  const header = ["Name", "Phase", "Command", "Credentials", "Policy", "Created", "Look at"];
  fill(root, heading("Sandboxes", "Every sandbox that this gateway keeps."), body);
  const show = ({ sandboxes }) =>
    fill(body, sandboxes.length ? table("fleet", header, h("tbody", sandboxes.map(row))) : noSandboxes());
  return watch("sandboxes", {}, signal, show, (error) => fill(body, notice("bad", error.message)));
}
