// What these tests share. TestE2EWeb starts their mesh, and puts its programs on the PATH.
import { spawn, type ChildProcess } from "node:child_process";
import { randomInt } from "node:crypto";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import type { TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Mesh, textOf, type CreateInput, type TurnEvent } from "@agentmesh/client";

interface Dev {
  httpUrl: string;
  token: string;
  serviceEnv: Record<string, string>;
}

if (!process.env.AGENTMESH_DATA) throw new Error("run these tests with: make test-e2e");
export const dev = JSON.parse(readFileSync(`${process.env.AGENTMESH_DATA}/dev.json`, "utf8")) as Dev;
export const mesh = new Mesh({ url: dev.httpUrl, token: dev.token });
export const root = `${import.meta.dirname}/../..`;

export async function newEnvironment(input: CreateInput = {}): Promise<string> {
  return (await mesh.create({ input })).environment.id;
}

/** A piece of shell that waits until `open` is called with its name. */
export const gate = (name: string) => `until [ -e ${name} ]; do sleep 0.02; done`;
export const open = (environmentId: string, name: string) => mesh.call("env.write", { environmentId, path: name, content: "" });

export async function all<Item>(items: AsyncIterable<Item>): Promise<Item[]> {
  const list: Item[] = [];
  for await (const item of items) list.push(item);
  return list;
}

export const textIn = (log: TurnEvent[]) => log.map(textOf).join("");

/** Repeats a check until it gives something, and returns that. */
export async function eventually<Value>(what: string, check: () => Value | Promise<Value>): Promise<NonNullable<Value>> {
  for (const giveUp = Date.now() + 60_000; Date.now() < giveUp; await sleep(10)) {
    const value = await check();
    if (value) return value;
  }
  throw new Error(`timed out waiting until ${what}`);
}

export function scratch(t: TestContext): string {
  const dir = mkdtempSync(`${tmpdir()}/agentmesh-web-`);
  t.after(() => rmSync(dir, { recursive: true, force: true }));
  return dir;
}

export interface Program {
  output(): string;
  kill(): Promise<void>;
}

/** Starts a program that ends with the test. */
export function run(t: Pick<TestContext, "after">, command: string, args: string[], env: Record<string, string> = {}): Program {
  const child: ChildProcess = spawn(command, args, { env: { PATH: process.env.PATH, HOME: process.env.HOME, ...env }, stdio: ["ignore", "pipe", "pipe"] });
  const ended = once(child, "exit");
  let output = "";
  for (const stream of [child.stdout, child.stderr]) stream?.on("data", (data: Buffer) => (output += data.toString()));
  const kill = async () => void (child.kill("SIGKILL") && (await ended));
  t.after(kill);
  return {
    kill,
    output() {
      if (child.exitCode !== null) throw new Error(`${command} has ended: ${output}`);
      return output;
    },
  };
}

/** Returns a port that stays the test's own while nothing listens on it, in the way of Go's testkit.ReservePort. */
export function reservePort(t: TestContext): Promise<number> {
  return eventually("a port is free", async () => {
    const port = randomInt(10_000, 28_000);
    const claim = createSocket("udp4").bind(port, "127.0.0.1");
    t.after(() => void claim.close());
    if (!(await once(claim, "listening").catch(() => undefined))) return undefined;
    const trial = createServer().listen(port, "127.0.0.1");
    if (!(await once(trial, "listening").catch(() => undefined))) return undefined;
    await once(trial.close(), "close");
    return port;
  });
}

/** Starts a program that prints its URL. */
export async function serve(t: TestContext, command: string, args: string[], env: Record<string, string>): Promise<Program & { url: string }> {
  const program = run(t, command, args, env);
  return { ...program, url: await eventually(`${command} listens`, () => /http:\/\/[\d.]+:\d+/.exec(program.output())?.[0]) };
}

export function startBridge(t: TestContext, ...flags: string[]) {
  return serve(t, "bridge", ["--http-port", "0", "--allowed-origins", "http://127.0.0.1:*", ...flags], dev.serviceEnv);
}
