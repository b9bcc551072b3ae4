import { sleep, stream, watch } from "./api.js";
import { arrange, empty, field, fill, h, heading, pill, select, table, when } from "./dom.js";

const KEPT = 5000;
const SHOWN = 200;
const OUTCOMES = {
  allowed: ["good", "Allowed"],
  denied: ["bad", "Denied"],
  audited: ["warn", "Audited"],
  failed: ["warn", "Failed"],
  finding: ["warn", "Finding"],
  note: ["plain", "Gateway"],
};

function target({ host, port, path, method }) {
  const place = `${host.includes(":") ? `[${host}]` : host}${port === 443 && method ? "" : `:${port}`}`;
  return [h("b.method", method || "connect"), " ", h("b", place), path];
}

function line(row) {
  const lead = [h("td.dim.tight", when(row.time)), h("td", pill(...OUTCOMES[row.outcome])), h("td.tight", row.sandbox)];
  if (!row.host) return h("tr.note", lead, h("td.wide.dim", { colspan: 3 }, row.message));
  return h(
    `tr.${row.outcome}`,
    lead,
    h("td.program", h("code", row.program)),
    h("td.wide", h("code.clamp", { title: row.message }, target(row), row.operation && ` ${row.operation}`), row.reason && h("small.clamp", row.reason)),
    h("td.rule", h("code.dim", row.rule)),
  );
}

export function decisionsPage(root, { query, signal, remember }) {
  let rows = []; // newest first
  let frozen = null;
  let following = new AbortController();
  let timer = 0;
  const [body, nothing, state, picker] = [h("tbody"), h("div"), h("span.state"), h("span")];
  const log = table("log", ["Time", "Outcome", "Sandbox", "Program", "Target", "Rule"], body);
  const footer = h("p.footnote");

  function draw() {
    timer = 0;
    const words = (query.text ?? "").toLowerCase().split(/\s+/);
    const all = frozen ?? rows;
    const matching = all.filter(
      (row) => (!query.outcome || row.outcome === query.outcome) && words.every((word) => row.words.includes(word)),
    );
    arrange(body, matching.slice(0, SHOWN).map((row) => (row.element ??= line(row))));
    log.hidden = !matching.length;
    const none = query.outcome || query.text
      ? empty("Nothing matches", "No recent decision fits these filters.")
      : empty("No decisions yet", "Each connection and request of a sandbox appears here as it is decided.");
    fill(nothing, log.hidden && none);
    fill(footer, matching.length > SHOWN && [`The newest ${SHOWN} are shown. `, h("code", "nacre logs"), " has them all."]);
  }

  function take({ id, sandbox, rows: added }, after) {
    for (const row of added) {
      const { program, method, host, port, path, operation, rule, reason, message } = row;
      row.sandbox = sandbox;
      row.words = [sandbox, program, method, `${host}:${port}`, host + path, operation, rule, reason, message].join(" ").toLowerCase();
      after[id] = row.sequence;
    }
    if (added.length) rows = [...added.reverse(), ...rows].sort((a, b) => b.time - a.time).slice(0, KEPT);
    if (!frozen) timer ||= setTimeout(draw, 100);
  }

  // A browser has six connections to a host, so a tab that nobody sees gives its own up.
  async function follow() {
    const mine = following;
    const problems = ["denied", "audited", "failed", "finding"].includes(query.outcome);
    const wanted = { sandbox: query.sandbox ?? "", problems, after: {} };
    const ended = AbortSignal.any([mine.signal, signal]);
    while (!ended.aborted) {
      const attempt = new AbortController();
      try {
        if (!document.hidden) {
          for await (const batch of stream("decisions", wanted, AbortSignal.any([ended, attempt.signal]))) {
            if (document.hidden || ended.aborted) break;
            state.dataset.live = "yes";
            take(batch, wanted.after);
          }
        }
      } catch {
        // The next attempt goes on from the same place.
      }
      attempt.abort();
      if (!ended.aborted) state.dataset.live = "no";
      await sleep(1000);
    }
  }

  function refilter(change) {
    remember(change);
    following.abort();
    following = new AbortController();
    rows = [];
    if (frozen) pause.click();
    follow();
  }

  const pause = h("button", { "aria-pressed": "false" }, "Pause");
  pause.onclick = () => {
    frozen = frozen ? null : rows;
    pause.ariaPressed = String((state.hidden = Boolean(frozen)));
    fill(pause, frozen ? "Resume" : "Pause");
    draw();
  };
  const search = h("input", { type: "search", placeholder: "Host, program, rule…", value: query.text });
  search.oninput = () => {
    remember({ text: search.value });
    draw();
  };
  const outcomes = [["", "All"], ...Object.entries(OUTCOMES).map(([name, [, title]]) => [name, title])];
  const filters = [picker, select("Outcome", outcomes, query.outcome, (outcome) => refilter({ outcome })), field("Search", search), pause];
  log.hidden = true;
  fill(root, heading(["Decisions", state], "What each sandbox tried, and what its policy said.", filters), log, nothing, footer);

  let known;
  watch("sandboxes", {}, signal, ({ sandboxes }) => {
    const names = [...new Set([...sandboxes.map(({ name }) => name), query.sandbox].filter(Boolean))];
    if (known === (known = names.join())) return;
    const options = [["", "All"], ...names.map((name) => [name, name])];
    fill(picker, select("Sandbox", options, query.sandbox, (sandbox) => refilter({ sandbox })));
  }, () => {});
  return follow();
}
