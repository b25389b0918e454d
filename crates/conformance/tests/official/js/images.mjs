import assert from "node:assert/strict";

import { base, modal, newEnvironment, output, run, scenario, sdk, unique } from "./harness.mjs";

scenario("steps run layer on layer", async ({ create }) => {
  const image = base()
    .dockerfileCommands([`ENV WHO="it's me"`, "WORKDIR /work", 'RUN echo "$WHO" > note'])
    .dockerfileCommands(["RUN mv note moved"]);
  const printed = await output(await create({ image }), 'echo "$PWD: $WHO"; ls; cat moved');
  assert.equal(printed, "/work: it's me\nmoved\nit's me\n");
});

scenario("entrypoint and cmd", async ({ create }) => {
  const lines = ['ENTRYPOINT ["sh", "-c"]', 'CMD ["exit 4"]'];
  const image = base().dockerfileCommands(lines);
  assert.equal(await (await create({ image })).wait(), 4);
  assert.equal(await (await create({ image, command: ["exit 5"] })).wait(), 5);
});

scenario("a build secret stays in its layer", async ({ create }) => {
  const secrets = [await modal.secrets.fromObject({ TOKEN: "hush" })];
  const image = base()
    .dockerfileCommands(['RUN echo "1:$TOKEN" > /seen'], { secrets })
    .dockerfileCommands(['RUN echo "2:$TOKEN" >> /seen']);
  const printed = await output(await create({ image }), 'cat /seen; echo "3:$TOKEN"');
  assert.equal(printed, "1:hush\n2:\n3:\n");
});

scenario("builds are cached unless forced", async ({ create }) => {
  async function stamp(params) {
    const lines = ["RUN cat /proc/sys/kernel/random/uuid > /stamp"];
    return output(await create({ image: base().dockerfileCommands(lines, params) }), "cat /stamp");
  }
  const first = await stamp();
  assert.equal(await stamp(), first);
  assert.notEqual(await stamp({ forceBuild: true }), first);
});

scenario("a failed build throws", async ({ app }) => {
  await assert.rejects(base().dockerfileCommands(["RUN exit 9"]).build(app), /build.*failed/);
});

scenario("by id and by published name", async ({ app, create }) => {
  const built = await base().dockerfileCommands(["RUN echo built > /note"]).build(app);
  const name = unique("image");
  await built.publish(`${name}:v1`);
  const found = [modal.images.fromId(built.imageId), modal.images.fromName(`${name}:v1`)];
  for (const image of await Promise.all(found)) {
    assert.equal(await output(await create({ image }), "cat /note"), "built\n");
  }
  const environment = await newEnvironment();
  await assert.rejects(modal.images.fromName(name), sdk.NotFoundError);
  await assert.rejects(modal.images.fromName(`${name}:v1`, { environment }), sdk.NotFoundError);
});

scenario("a deleted image is gone, and its parent stays", async ({ app }) => {
  const parent = await base().build(app);
  const child = await parent.dockerfileCommands([`RUN echo ${unique("doomed")}`]).build(app);
  await modal.images.delete(child.imageId);
  await assert.rejects(modal.images.fromId(child.imageId), sdk.NotFoundError);
  await modal.images.delete(child.imageId);
  await assert.rejects(modal.images.delete("im-unknown"), sdk.NotFoundError);
  assert.equal((await modal.images.fromId(parent.imageId)).imageId, parent.imageId);
});

scenario("private registries take their secrets", async ({ create }) => {
  for (const [source, keys] of [
    ["fromRegistry", ["REGISTRY_USERNAME", "REGISTRY_PASSWORD"]],
    ["fromAwsEcr", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"]],
    ["fromGcpArtifactRegistry", ["SERVICE_ACCOUNT_JSON"]],
  ]) {
    const secret = await modal.secrets.fromObject(Object.fromEntries(keys.map((it) => [it, "{}"])));
    const image = modal.images[source]("registry.example/team/app:1", secret);
    assert.deepEqual(await run(await create({ image }), `printenv ${keys[0]}`), [1, "", ""]);
  }
});
