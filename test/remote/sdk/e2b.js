// Drives the E2B stand-in with the vendor's SDK, through the routes that the adapter uses.
import assert from "node:assert/strict";
import { Sandbox } from "e2b";

const options = { metadata: { team: "a" }, envs: { GREETING: "hé" }, timeoutMs: 60_000 };
const sandbox = await Sandbox.create(options);
const others = [await Sandbox.create(options), await Sandbox.create({ metadata: { team: "b" } })];

const info = await sandbox.getInfo();
assert.deepEqual([info.state, info.metadata], ["running", { team: "a" }]);
await sandbox.setTimeout(600_000);
assert.ok((await sandbox.getInfo()).endAt > info.endAt);

const listed = [];
for (const pages = Sandbox.list({ query: { metadata: { team: "a" } }, limit: 1 }); pages.hasNext; ) {
  listed.push(...(await pages.nextItems()).map((found) => found.sandboxId));
}
assert.deepEqual(listed, [others[0]?.sandboxId, sandbox.sandboxId]);

await sandbox.files.write("dir/a.txt", "written");
const { stdout, stderr } = await sandbox.commands.run('cat dir/a.txt; echo " $GREETING $EXTRA"; echo err >&2', { envs: { EXTRA: "x" } });
assert.deepEqual([stdout, stderr], ["written hé x\n", "err\n"]);
assert.equal(await sandbox.files.read("dir/a.txt"), "written");
await assert.rejects(sandbox.commands.run("exit 3"), { exitCode: 3 });

await sandbox.pause();
assert.equal((await sandbox.getInfo()).state, "paused");
const woken = await Sandbox.connect(sandbox.sandboxId, { timeoutMs: 60_000 });
assert.equal(await woken.files.read("dir/a.txt"), "written");

for (const each of [sandbox, ...others]) await each.kill();
assert.equal(await sandbox.isRunning(), false);
assert.equal(await Sandbox.kill(sandbox.sandboxId), false);
