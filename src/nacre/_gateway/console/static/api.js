// Calls to the gateway. The key is the half of a sign-in that no other port's page can have.

const [KEY, LEFT, PLACE] = ["nacre-key", "nacre-signed-out", "nacre-place"];

/** A team's console signs in at an identity provider. The other kind takes a link. */
export const forTeam = location.protocol === "https:";
export const workspace = () => new URLSearchParams(location.search).get("workspace") || "default";

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function post(name, body, signal) {
  const headers = { "content-type": "application/json", [KEY]: localStorage.getItem(KEY) ?? "" };
  headers["nacre-workspace"] = encodeURIComponent(workspace());
  const offline = document.getElementById("offline");
  let response;
  try {
    response = await fetch(`/api/${name}`, { method: "POST", body: JSON.stringify(body), headers, signal });
  } catch (error) {
    if (signal?.aborted) throw error;
    offline.hidden = false;
    throw new Refusal(0, "The gateway does not answer.");
  }
  offline.hidden = true;
  if (response.ok) return response;
  if (response.status === 401 && name !== "login") dispatchEvent(new Event("signedout"));
  const { error } = await response.json().catch(() => ({ error: response.statusText }));
  throw new Refusal(response.status, error);
}

export const ask = async (name, body = {}, signal = null) => (await post(name, body, signal)).json();

async function signIn(proof) {
  localStorage.setItem(KEY, (await ask("login", proof)).key);
  localStorage.removeItem(LEFT);
}

/** After a sign-out, the provider must ask again who it is. */
export async function visitProvider() {
  const { url } = await ask("begin", { afresh: LEFT in localStorage });
  sessionStorage.setItem(PLACE, location.search + location.hash);
  location.assign(url);
}

/** Takes what the provider, or a link, has put in the address. Throws if it signs nobody in. */
export async function arrive() {
  const token = location.hash.match(/^#login=(.*)/)?.[1];
  const { code, state, error, error_description: why } = Object.fromEntries(new URLSearchParams(location.search));
  if (token !== undefined) {
    history.replaceState(null, "", `/${location.search}`);
    await signIn({ token });
  } else if (forTeam && (code || error)) {
    const place = sessionStorage.getItem(PLACE); // without it, anyone may have written the error
    sessionStorage.removeItem(PLACE);
    history.replaceState(null, "", `/${place ?? ""}`);
    if (code) await signIn({ code, state: state ?? "" });
    else if (place !== null) throw new Refusal(401, why ?? error);
  }
}

export async function signOut() {
  await ask("logout");
  localStorage.removeItem(KEY);
  localStorage.setItem(LEFT, "");
  dispatchEvent(new Event("signedout"));
}

export async function* stream(name, body, signal) {
  const reader = (await post(name, body, signal)).body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece; !(piece = await reader.read()).done; ) {
    const whole = (rest + piece.value).split("\n");
    rest = whole.pop();
    for (const line of whole) yield JSON.parse(line);
  }
}

export const sleep = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));

/** Asks again and again. Each answer that differs from the last is shown, and each refusal. */
export async function watch(name, body, signal, show, refused) {
  for (let last; !signal.aborted; await sleep(1500)) {
    if (last && document.hidden && name !== "proposals") continue; // their count is in the title
    try {
      const answer = await ask(name, body, signal);
      if (last !== (last = JSON.stringify(answer))) show(answer);
    } catch (error) {
      if (signal.aborted) return;
      if (!(error instanceof Refusal)) throw error;
      if (error.status && last !== (last = error.message)) refused(error);
      if (error.status === 501) return;
    }
  }
}
