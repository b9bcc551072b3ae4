// A proposed rule as a card, for the inbox and the Lab. What the prover found comes before what the
// agent said, and the two never look alike.

import { arrange, field, fill, h, lines, notice, pill, plural, when } from "./dom.js";

// An agent decides when its proposals come and go, and so could slide one under a click.
const SETTLE_MILLISECONDS = 700;
const FOLDED_FROM = 3;

export const sentences = (kind, texts) => h(`ul.sentences.${kind}`, texts.map((text) => h("li", text)));

const isFlagged = (finding) => Boolean(finding.security_flagged);

export function findingList(findings, about) {
  const group = (found) => {
    const [{ category }] = found;
    const subjects = found.map(({ subject }) => h("code", subject));
    const title = Object.hasOwn(about.findings, category) ? about.findings[category] : category;
    const body = found.length < FOLDED_FROM ? subjects : h("details", h("summary", plural(found.length, "case")), subjects);
    const flagged = found.some(isFlagged);
    return h(flagged ? "li.flagged" : "li", flagged && pill("bad", "Security"), h("strong", { title: category }, title), body);
  };
  const kinds = Map.groupBy(findings, (finding) => `${isFlagged(finding)} ${finding.category}`);
  return h("ul.findings", [...kinds.values()].map(group));
}

function outcome({ status, decided_by: by, decided_time: time, policy_version: version, rejection_reason: reason }) {
  const words = [status === "approved" ? "Approved" : "Rejected", time && ` by ${by || "the gateway"} at `];
  return h("p.dim", words, time && when(time), version && `, as revision ${version}`, reason && `: ${reason}`);
}

function decision(proposal, decide) {
  const failure = h("div");
  const reason = h("input", { maxlength: 500, autocomplete: "off" });
  const buttons = h("fieldset.buttons");
  const send = async (verb) => {
    buttons.disabled = true;
    await decide(verb, proposal, reason.value).catch((error) => fill(failure, notice("bad", error.message)));
    buttons.disabled = false;
  };
  const approve = h("button.primary.approve", { disabled: Boolean(proposal.application_error) }, "Approve");
  approve.onclick = () => approve.ariaDisabled !== "true" && send("approve");
  const reject = h("button", "Reject");
  const offer = () => fill(buttons, approve, reject);
  reject.onclick = () => {
    const cancel = h("button.quiet", { type: "button", onclick: () => (offer(), reject.focus()) }, "Cancel");
    const onsubmit = (event) => (event.preventDefault(), send("reject"));
    fill(buttons, h("form", { onsubmit }, field("Reason, for the agent", reason), h("button.danger", "Reject"), cancel));
    reason.focus();
  };
  return [failure, offer()];
}

const source = ({ source, hit_count: hits }) =>
  source === "mechanistic" ? `drafted from ${plural(hits, "denial")}` : "asked for by the agent";

function card(proposal, { about, decide, undo }) {
  const { status, sandbox, findings, grants, intent, held_until_time: held } = proposal;
  const pending = status === "pending";
  const verdict = !pending ? pill(status === "approved" ? "good" : "plain", status)
    : proposal.application_error ? pill("bad", "cannot apply")
    : findings.length ? pill(findings.some(isFlagged) ? "bad" : "warn", plural(findings.length, "finding"))
    : pill("good", "no findings");
  return h(
    `article.card.proposal.${status}`,
    { "aria-label": `Proposal ${proposal.rule_name}` },
    h("div.title", h("h3", h("code.clamp", proposal.rule_name)), verdict),
    sandbox && h("p.dim", h("strong", sandbox), " · ", h("span.source"), proposal.created_time && [" · ", when(proposal.created_time)]),
    pending && held && h("p.notice.info", "A request is waiting for this decision, until ", when(held), "."),
    grants.length && h("figure", pending && h("figcaption", "If you approve"), sentences("granted", grants)),
    pending && findings.length && findingList(findings, about),
    proposal.application_error && notice("bad", proposal.application_error),
    intent && h("figure.said", h("figcaption", "The agent says"), h("blockquote", { tabindex: intent.length > 200 && 0 }, lines(intent))),
    h("details", h("summary", "The rule"), h("pre", lines(proposal.rule))),
    pending ? (decide ? decision(proposal, decide) : h("p.dim", "An admin of this workspace decides.")) : h("div.title", outcome(proposal), undo && h("button.quiet", { onclick: () => undo(proposal) }, "Undo")),
  );
}

/** `decide(verb, proposal, reason)` gives a promise, or is false. Gives the element, and how to update it. */
export function proposalList(options) {
  const element = h("div.proposals", { tabindex: -1 });
  let cards = new Map();
  let timer;

  function hold(on) {
    for (const button of element.querySelectorAll(".approve")) button.ariaDisabled = String(on);
  }

  function update(proposals) {
    const ids = proposals.map((proposal) => JSON.stringify({ ...proposal, hit_count: 0 }));
    const same = ids.join() === [...cards.keys()].join();
    cards = new Map(ids.map((id, at) => [id, cards.get(id) ?? card(proposals[at], options)]));
    ids.forEach((id, at) => cards.get(id).querySelector(".source")?.replaceChildren(source(proposals[at])));
    if (same) return;
    const focused = element.contains(document.activeElement);
    arrange(element, [...cards.values()]);
    if (focused && !element.contains(document.activeElement)) element.focus({ preventScroll: true });
    hold(true);
    clearTimeout(timer);
    timer = setTimeout(hold, SETTLE_MILLISECONDS, false);
  }

  return [element, update];
}
