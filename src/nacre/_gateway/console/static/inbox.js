import { ask, watch } from "./api.js";
import { empty, fill, h, heading, notice, select } from "./dom.js";
import { proposalList } from "./proposal.js";

const SHOWN = 100;
const STATUSES = [["pending", "Waiting"], ["approved", "Approved"], ["rejected", "Rejected"]];

export function inboxPage(root, { query, about, signal, remember }) {
  const [said, nothing] = [h("div"), h("div")];
  const [list, update] = proposalList({ about, decide: about.may.decide && decide });
  let watching = new AbortController();

  async function decide(verb, { sandbox, id, review_token, rule_name }, reason) {
    try {
      const { proposal } = await ask(verb, verb === "approve" ? { sandbox, id, review_token } : { sandbox, id, reason });
      const done = verb === "approve" ? `is in force in ${sandbox}, as revision ${proposal.policy_version}` : "was rejected";
      fill(said, h("p.notice.good", { role: "status" }, h("code", rule_name), ` ${done}.`));
    } catch (error) {
      if (error.status !== 409) throw error;
      fill(said, notice("warn", `Nothing was changed. Review the proposal again: ${error.message}`));
    }
    follow();
  }

  function follow() {
    watching.abort();
    watching = new AbortController();
    const status = query.status || "pending";
    const show = ({ proposals }) => {
      // The oldest that waits comes first, so that a new one moves no other.
      update((status === "pending" ? proposals.toReversed() : proposals).slice(0, SHOWN));
      const none = status === "pending"
        ? empty("Nothing is waiting", "When a sandbox is denied, or its agent asks for a rule, the proposal appears here.")
        : empty(`Nothing was ${status}`, "Proposals that were decided are kept here.");
      fill(nothing, !proposals.length && none, proposals.length > SHOWN && h("p.footnote", `${proposals.length - SHOWN} more are not shown.`));
    };
    const refused = (error) => {
      update([]);
      fill(nothing, notice("bad", error.message));
    };
    watch("proposals", { status }, AbortSignal.any([signal, watching.signal]), show, refused);
  }

  const picker = select("Show", STATUSES, query.status, (status) => (remember({ status }), fill(said), follow()));
  fill(root, heading("Inbox", "Rules that agents ask for. An agent can never approve its own.", picker), said, list, nothing);
  follow();
}
