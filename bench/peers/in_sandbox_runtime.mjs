// node in_sandbox_runtime.mjs PACKAGE HOST ADDRESS [COMMAND...]
// With no command, it runs `true` in a new sandbox for each line of input, and answers the status.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";

const [folder, host, address, ...command] = process.argv.slice(2);
const { SandboxManager } = await import(`${folder}/dist/index.js`);

await SandboxManager.initialize({
  filesystem: { allowWrite: ["."], denyRead: [], denyWrite: [] },
  credentials: { envVars: [{ name: "BENCH_TOKEN", mode: "mask", injectHosts: [host] }] },
  network: {
    allowedDomains: [host, address],
    deniedDomains: [],
    tlsTerminate: { caCertPath: `${process.env.HOME}/ca.pem`, caKeyPath: `${process.env.HOME}/ca.key` },
    async filterRequest({ method, url }) {
      const allowed = method === "GET" && new URL(url).pathname.startsWith("/v1/");
      return { action: allowed ? "allow" : "deny" };
    },
  },
});

async function run(line, stdio) {
  const wrapped = await SandboxManager.wrapWithSandbox(line);
  const [status] = await once(spawn(wrapped, { shell: true, stdio }), "exit");
  SandboxManager.cleanupAfterCommand();
  return status ?? 1;
}

if (command.length) process.exitCode = await run(command.join(" "), "inherit");
else for await (const _ of createInterface(process.stdin)) console.log(await run("true", "ignore"));
await SandboxManager.reset();
process.exit();
