// npm's oidc-provider over HTTPS. Each line of standard input is an order from tests/lab/oidc.py.

import { createServer } from "node:https";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const installed = createRequire(`${process.argv[2]}/`).resolve("oidc-provider");
const { default: Provider } = await import(installed);

const DEVICE = "urn:ietf:params:oauth:grant-type:device_code";
const accounts = new Map(); // claims by subject
const requests = [];
let settings, provider, handle, server;

const resource = (audience, seconds, alg) => ({
  scope: settings.scopes.join(" "),
  audience: audience ?? settings.audience,
  accessTokenFormat: "jwt",
  accessTokenTTL: seconds ?? settings.seconds,
  jwt: { sign: { alg: alg ?? "RS256" } },
});

function configure() {
  const person = { grant_types: ["authorization_code", "refresh_token"] };
  const secret = { client_secret: settings.secret, token_endpoint_auth_method: "client_secret_post" };
  provider = new Provider(settings.issuer, {
    jwks: { keys: settings.keys },
    cookies: { keys: ["made up"] },
    clients: [
      {
        client_id: "openshell-cli",
        token_endpoint_auth_method: "none",
        application_type: "native",
        redirect_uris: ["http://127.0.0.1/callback"],
        grant_types: [...person.grant_types, DEVICE],
      },
      { client_id: "robot", ...secret, grant_types: ["client_credentials"], response_types: [] },
      { client_id: "nacre-console", ...secret, ...person, redirect_uris: settings.consoles },
    ],
    claims: { openid: ["sub"], profile: ["preferred_username"] },
    conformIdTokenClaims: false,
    pkce: { required: () => true },
    features: {
      clientCredentials: { enabled: true },
      deviceFlow: { enabled: true },
      revocation: { enabled: true },
      resourceIndicators: {
        defaultResource: () => "urn:nacre",
        useGrantedResource: () => true,
        getResourceServerInfo: () => resource(),
      },
    },
    issueRefreshToken: () => settings.refresh,
    rotateRefreshToken: true,
    extraTokenClaims: (_, token) => accounts.get(token.accountId ?? token.clientId),
    findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...accounts.get(sub) }) }),
  });
  provider.use(async (context, next) => {
    await next();
    requests.push([context.path, context.oidc?.params?.grant_type ?? "", context.status]);
    // Its pages ask for a font from the internet, which the lab does not have.
    if (typeof context.body === "string") context.body = context.body.replace(/@import url\(.*?\);/, "");
  });
  handle = provider.callback();
}

const orders = {
  set(changed) {
    settings = { ...settings, ...changed };
    if (changed.keys) configure();
  },
  async up() {
    server = createServer({ key: settings.pem, cert: settings.pem }, (...both) => handle(...both));
    await new Promise((done) => server.listen(settings.port, settings.address, done));
  },
  async down() {
    const closed = new Promise((done) => server.close(done));
    server.closeAllConnections();
    await closed;
  },
  account: ({ subject, claims }) => void accounts.set(subject, claims),
  async token({ subject, claims, scope, audience, seconds, alg }) {
    accounts.set(subject, claims);
    const client = await provider.Client.find("openshell-cli");
    const resourceServer = new provider.ResourceServer("urn:nacre", resource(audience, seconds, alg));
    return new provider.AccessToken({ accountId: subject, client, scope, resourceServer }).save();
  },
  requests: () => requests.splice(0),
};

for await (const line of createInterface(process.stdin)) {
  const [name, fields] = JSON.parse(line);
  console.log(`answer ${JSON.stringify((await orders[name](fields)) ?? null)}`);
}
process.exit();
