// Signs in, and shows the page that the address names.

import { Refusal, arrive, ask, forTeam, signOut, visitProvider, watch, workspace } from "./api.js";
import { decisionsPage } from "./decisions.js";
import { empty, fill, h, link, notice, select } from "./dom.js";
import { inboxPage } from "./inbox.js";
import { labPage } from "./lab.js";
import { reachPage } from "./reach.js";
import { revisionsPage } from "./revisions.js";
import { sandboxesPage } from "./sandboxes.js";

// A page gets its element, and `query`, `about`, `signal` (for when it is left) and `remember`.
const PAGES = new Map([
  ["sandboxes", ["Sandboxes", sandboxesPage]],
  ["decisions", ["Decisions", decisionsPage]],
  ["reach", ["Reach", reachPage]],
  ["revisions", ["Revisions", revisionsPage]],
  ["inbox", ["Inbox", inboxPage]],
  ["lab", ["Lab", labPage]],
]);

const [main, nav, user] = ["main", "nav", "#user"].map((name) => document.querySelector(name));
const waiting = h("span.count");
let about = null;
let signedIn = new AbortController();
let showing = new AbortController();

const offered = (page) => PAGES.has(page) && (page !== "lab" || about.may.platform);

function signedOut(failure) {
  signedIn.abort();
  showing.abort();
  about = null;
  nav.hidden = user.hidden = true;
  document.title = "Nacre";
  const title = failure && !forTeam ? "This link does not work any more" : "You are not signed in";
  if (!forTeam) return fill(main, empty(title, "For a link that signs you in, run this on the gateway's machine.", "nacre console"));
  const card = empty(title, "Your organization's identity provider says who you are.");
  card.append(h("button.primary", { onclick: () => visitProvider().catch(signedOut) }, "Sign in"));
  fill(main, failure && notice("bad", `The sign-in failed: ${failure.message}`), card);
}

function choose(name) {
  const page = location.hash.split("?")[0]; // its filters name the last workspace's sandboxes
  location.assign(`/?${new URLSearchParams({ workspace: name })}${page}`);
}

function count(pending) {
  fill(waiting, pending);
  document.title = document.title.replace(/^(\(\d+\) )?/, pending ? `(${pending}) ` : "");
}

async function enter() {
  const failure = await arrive().catch((error) => error);
  try {
    about = await ask("about");
  } catch {
    return signedOut(failure);
  }
  const { workspaces } = about;
  if (!location.search && workspaces.length && !workspaces.includes(workspace())) {
    history.replaceState(null, "", `/?${new URLSearchParams({ workspace: workspaces[0] })}${location.hash}`);
    return enter();
  }
  const names = [...new Set([...workspaces, workspace()])].map((name) => [name, name]);
  const chooser = (names.length > 1 || workspace() !== "default") && select("Workspace", names, workspace(), choose);
  signedIn.abort();
  signedIn = new AbortController();
  const tab = ([name, [title]]) => h("a", { href: link(name), "data-page": name }, title, name === "inbox" && waiting);
  fill(nav, [...PAGES].filter(([name]) => offered(name)).map(tab));
  fill(user, chooser, h("span", { title: about.subject }, about.user), h("button.quiet", { onclick: signOut }, "Sign out"));
  nav.hidden = user.hidden = false;
  if (workspaces.length || location.search) watch("proposals", { status: "pending" }, signedIn.signal, ({ proposals }) => count(proposals.length), () => count(0));
  show();
}

async function show() {
  showing.abort();
  const { signal } = (showing = new AbortController());
  const [path, search] = location.hash.slice(2).split("?");
  const name = offered(path) ? path : "sandboxes";
  const [title, page] = PAGES.get(name);
  const query = Object.fromEntries(new URLSearchParams(search));
  const remember = (change) => history.replaceState(null, "", link(name, Object.assign(query, change)));
  document.title = `${title} · Nacre`;
  count(Number(waiting.textContent));
  for (const tab of nav.children) tab.ariaCurrent = tab.dataset.page === name ? "page" : null;
  const root = h(`div.page.${name}`);
  fill(main, root);
  if (!about.workspaces.length && !location.search) {
    const command = `nacre workspace member add --workspace NAME --subject ${about.subject} --role user`;
    return fill(root, empty("You are in no workspace", "An admin of one can add you.", command));
  }
  try {
    await page(root, { query, about, signal, remember });
  } catch (error) {
    if (error instanceof Refusal) fill(root, notice("bad", error.message));
    else if (!signal.aborted) throw error;
  }
}

addEventListener("signedout", () => about && signedOut());
addEventListener("hashchange", () => {
  if (!about || location.hash.startsWith("#login=")) return enter();
  show();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
});
enter();
