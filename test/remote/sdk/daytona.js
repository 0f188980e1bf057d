// Drives the Daytona stand-in with the vendor's SDK, through the routes that the adapter uses.
import assert from "node:assert/strict";
import { Daytona, DaytonaConflictError, DaytonaNotFoundError } from "@daytonaio/sdk";

const daytona = new Daytona({ useDeprecatedPolling: true });
const options = { labels: { team: "a" }, envVars: { GREETING: "hé" }, autoStopInterval: 0, ttlMinutes: 5 };
const sandbox = await daytona.create({ ...options, name: "first" });
const others = [await daytona.create(options), await daytona.create({ labels: { team: "b" } })];

await assert.rejects(daytona.create({ name: "first" }), DaytonaConflictError);
const found = await daytona.get("first");
assert.deepEqual([found.id, found.state], [sandbox.id, "started"]);
await sandbox.setTtl(10);

const listed = [];
for await (const each of daytona.list({ labels: { team: "a" }, limit: 1 })) listed.push(each.id);
assert.deepEqual(listed, [sandbox.id, others[0]?.id]);

await sandbox.fs.uploadFile(Buffer.from("written"), "dir/a.txt");
const { exitCode, result } = await sandbox.process.executeCommand('cat dir/a.txt; echo " $GREETING $EXTRA"; exit 3', undefined, { EXTRA: "x" });
assert.deepEqual([exitCode, result], [3, "written hé x\n"]);

await sandbox.stop();
assert.equal((await daytona.get("first")).state, "stopped");
await sandbox.start();
await sandbox.refreshActivity();
await sandbox.setAutostopInterval(30);
assert.equal((await sandbox.process.executeCommand("cat dir/a.txt")).result, "written");

for (const each of [sandbox, ...others]) await each.delete(60, true);
await assert.rejects(daytona.get("first"), DaytonaNotFoundError);
