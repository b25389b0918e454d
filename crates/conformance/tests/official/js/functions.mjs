// Calls to the App that `functions/test_javascript.py` has deployed, and Queues.

import assert from "node:assert/strict";
import { test } from "node:test";
import { admin, collect, modal, requests, sdk } from "./harness.mjs";

const [appName, queueName] = [process.env.APP_NAME, process.env.QUEUE_NAME];

test("a Function takes arguments and keywords", async () => {
  const echo = await modal.functions.fromName(appName, "echo");
  assert.deepEqual(await echo.remote([1, "ü"], { key: [true] }), ["1", [1, "ü"], { key: [true] }]);
  const [, [large]] = await echo.remote([new Uint8Array(3 << 20)]);
  assert.equal(large.length, 3 << 20);
  await assert.rejects(modal.functions.fromName(appName, "absent"), sdk.NotFoundError);
});

test("a spawned call is read by id, and another is cancelled", async () => {
  const spawned = await (await modal.functions.fromName(appName, "echo")).spawn([2]);
  const found = await modal.functionCalls.fromId(spawned.functionCallId);
  assert.deepEqual(await found.get(), ["1", [2], {}]);

  const act = await modal.functions.fromName(appName, "act");
  await assert.rejects(act.remote(["it broke"]), /it broke/);
  const sleeping = await act.spawn(["sleep"]);
  await assert.rejects(sleeping.get({ timeoutMs: 0 }), sdk.FunctionTimeoutError);
  await sleeping.cancel();
  await assert.rejects(sleeping.get(), sdk.RemoteError);
});

test("a class takes parameters and options", async () => {
  const named = await modal.cls.fromName(appName, "Named");
  const instance = await named.withOptions({ env: { MARK: "!" } }).instance({ name: "Ada" });
  assert.equal(await instance.method("greet").remote(["MARK"]), "hello Ada!");
});

test("the input plane carries a single call", async (t) => {
  await admin("POST", "/faults", { kind: "input_plane" });
  t.after(() => admin("DELETE", "/faults"));
  const echo = await modal.functions.fromName(appName, "echo");
  assert.deepEqual(await echo.remote([3]), ["1", [3], {}]);
  assert.notDeepEqual(await requests(/^AttemptAwait$/), []);
});

test("a Queue is shared with Python", async () => {
  const queue = await modal.queues.fromName(queueName);
  assert.deepEqual(await collect(queue.iterate()), ["from Python"]);
  assert.equal(await queue.get(), "from Python");
  await queue.putMany([{ from: "JS" }, 1.5]);
  assert.equal(await queue.len(), 2);
});
