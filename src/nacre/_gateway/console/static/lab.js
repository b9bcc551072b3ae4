import { ask } from "./api.js";
import { fill, h, heading, notice } from "./dom.js";
import { actionsPanel } from "./lab-actions.js";
import { policyPanel } from "./lab-policy.js";
import { picture } from "./picture.js";
import { proposalList } from "./proposal.js";

const benches = new Map(); // by sandbox, so that edits outlast a look at another page

export async function labPage(root, context) {
  const { query, about, signal } = context;
  const sandbox = query.sandbox ?? "";
  const { state: fresh } = await ask("lab/start", { sandbox }, signal);
  if (benches.get(sandbox)?.from !== fresh.policy) benches.set(sandbox, { from: fresh.policy, state: fresh, rejected: new Map() });
  const { state, rejected } = benches.get(sandbox);

  const [policy, showPolicy] = policyPanel(state, changed);
  const [actions, showActions] = actionsPanel(state, changed);
  const [cards, showCards] = proposalList({ about, decide, undo });
  const [failure, drawing, proving] = [h("div"), h("div.card"), h("span.dim", { role: "status" })];
  fill(cards, h("p.card.dim", "The prover is checking each one…"));
  let [turn, reviewing] = [0, Promise.resolve()];

  async function review(mine) {
    if (mine !== turn) return;
    const { proposals } = await ask("lab/review", state, signal);
    if (mine !== turn) return;
    const marked = (card) => (rejected.has(card.id) ? { ...card, status: "rejected", rejection_reason: rejected.get(card.id) } : card);
    showCards(proposals.map(marked));
    cards.classList.remove("stale");
    fill(proving);
  }

  function refused(error) {
    if (signal.aborted) return;
    fill(proving);
    fill(failure, notice("bad", error.message));
  }

  // One proof at a time, and only for the newest state.
  async function changed() {
    const mine = ++turn;
    try {
      const answer = await ask("lab/play", state, signal);
      if (mine !== turn) return;
      fill(failure);
      showPolicy(answer);
      showActions(answer);
      drawing.classList.toggle("stale", !answer.results);
      cards.classList.add("stale");
      fill(proving, answer.results && "proving…");
      if (!answer.results) return;
      fill(drawing, picture(answer.picture));
      await (reviewing = reviewing.then(() => review(mine)).catch(refused));
    } catch (error) {
      refused(error);
    }
  }

  function decide(verb, { id }, reason) {
    if (verb === "approve") state.approved.push(id);
    else rejected.set(id, reason);
    return changed();
  }

  function undo({ id }) {
    state.approved = state.approved.filter((other) => other !== id);
    rejected.delete(id);
    changed();
  }

  async function reset() {
    benches.delete(sandbox);
    await labPage(root, context);
    root.querySelector(".controls button").focus();
  }

  const what = sandbox ? ["A copy of the policy of ", h("strong", sandbox), "."] : "Change the policy, and see what an agent could do.";
  fill(
    root,
    heading("Lab", [what, " This runs the real decision function and prover, and sends nothing."], h("button", { onclick: reset }, "Reset")),
    failure,
    h(
      "div.bench",
      policy,
      actions,
      h("section.samples", h("div.title", h("h2", "Sample proposals"), proving), cards),
      h("section.drawing", h("div.title", h("h2", "Reach")), drawing),
    ),
  );
  await changed();
}
