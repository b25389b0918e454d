import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";

import {
  admin,
  modal,
  newSecret,
  notExperimental,
  output,
  run,
  scenario,
  sdk,
  since011,
} from "./harness.mjs";

async function serve(create, page, params) {
  const script = `mkdir /www; echo ${page} > /www/index.html; python3 -m http.server -d /www 8080`;
  const readinessProbe = sdk.Probe.withTcp(8080);
  const sandbox = await create({ command: ["sh", "-c", script], readinessProbe, ...params });
  await sandbox.waitUntilReady(60_000);
  return sandbox;
}

async function get(url, headers) {
  const options = { headers, agent: false, ca: readFileSync(process.env.MODAL_FAKE_CA_FILE) };
  const [reply] = await once((url.startsWith("https") ? https : http).get(url, options), "response");
  return [reply.statusCode, await text(reply)];
}

/** The URL of a web server on the host's loopback interface. */
async function hostServer(t) {
  const server = http.createServer((_, reply) => reply.end("from the host"));
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());
  await admin("POST", "/host-ports", { port: server.address().port });
  return `http://127.0.0.1:${server.address().port}/`;
}

/** What `url` gives in the sandbox, or null. */
async function getFrom(sandbox, url) {
  const program = `import urllib.request as r; print(r.urlopen('${url}').read().decode(), end='')`;
  const [status, stdout] = await run(sandbox, `python3 -c "${program}"`);
  return status === 0 ? stdout : null;
}

/** Only a route's own server would refuse a request for its `Host`, and it calls nobody. */
async function isDecrypted(sandbox, domain) {
  const request = `r.Request('https://${domain}/', headers={'Host': 'other.test'})`;
  const program = `import urllib.request as r; r.urlopen(${request})`;
  const [, , stderr] = await run(sandbox, `python3 -c "${program}"`);
  return stderr.includes("HTTP Error 421");
}

scenario("two sandboxes serve one port", async ({ create }) => {
  const one = await serve(create, "one", { encryptedPorts: [8080] });
  const two = await serve(create, "two", { unencryptedPorts: [8080] });
  const again = await modal.sandboxes.fromId(one.sandboxId);
  const { url } = (await one.tunnels())[8080];
  assert.equal((await again.tunnels())[8080].url, url);
  assert.deepEqual(await get(url), [200, "one\n"]);
  const [host, port] = (await two.tunnels())[8080].tcpSocket;
  assert.deepEqual(await get(`http://${host}:${port}/`), [200, "two\n"]);
});

scenario("a connect token opens the door", notExperimental, async ({ create }) => {
  const sandbox = await serve(create, "private", { encryptedPorts: [9000] });
  const { url, token } = await sandbox.createConnectToken({ userMetadata: "someone" });
  assert.deepEqual(await get(url, { authorization: `Bearer ${token}` }), [200, "private\n"]);
  assert.equal((await get(url, { authorization: "Bearer wrong" }))[0], 401);
});

scenario("a command as the readiness probe", async ({ create }) => {
  const sandbox = await create({ readinessProbe: sdk.Probe.withExec(["test", "-e", "/ready"]) });
  await assert.rejects(sandbox.waitUntilReady(300), sdk.TimeoutError);
  await output(sandbox, "touch /ready");
  await sandbox.waitUntilReady(60_000);
});

scenario("a blocked network is blocked", async ({ t, create }) => {
  const url = await hostServer(t);
  assert.equal(await getFrom(await create(), url), "from the host");
  assert.equal(await getFrom(await create({ blockNetwork: true }), url), null);
});

scenario("an allowlist lets only its addresses out", async ({ t, create }) => {
  const url = await hostServer(t);
  const only = (cidr) => ({ outboundCidrAllowlist: [cidr], outboundDomainAllowlist: [] });
  const sandbox = await create(only("127.0.0.1/32"));
  assert.equal(await getFrom(sandbox, url), "from the host");
  await sandbox.updateNetworkPolicy(only("127.0.0.2/32"));
  assert.equal(await getFrom(sandbox, url), null);
  await assert.rejects(create(only("nonsense")), /Invalid CIDR: nonsense/);
  await assert.rejects(create({ outboundDomainAllowlist: ["no domain"] }), /no domain/);
});

scenario("header replacements decrypt their domains", since011, async ({ create }) => {
  const secret = await modal.secrets.fromName(await newSecret({ KEY: "canary" }));
  const keyed = (domain, template = "Bearer $KEY") =>
    new sdk.ExperimentalOutboundPolicy()
      .withHeaderReplacement({ domain, secret, headers: { A: template } })
      .withHeaderReplacement({ domain, headers: { B: "$$5" } });
  const experimentalOutboundPolicy = keyed("*.one.test");
  const sandbox = await create({ experimentalOutboundPolicy, outboundCidrAllowlist: [] });
  assert.ok(await isDecrypted(sandbox, "api.one.test"));
  assert.ok(await isDecrypted(sandbox, "one.test"));
  assert.doesNotMatch(await output(sandbox, "env"), /canary/);

  await sandbox.experimentalUpdateOutboundPolicy(keyed("two.test"));
  assert.ok(await isDecrypted(sandbox, "two.test"));
  assert.ok(!(await isDecrypted(sandbox, "one.test")));
  const lacking = keyed("two.test", "$OTHER");
  await assert.rejects(sandbox.experimentalUpdateOutboundPolicy(lacking), /its secret lacks/);
  const plain = await create({ outboundCidrAllowlist: [] });
  await assert.rejects(plain.experimentalUpdateOutboundPolicy(keyed("two.test")), /is created/);
});
