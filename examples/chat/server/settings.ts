// What the server takes from its variables. Without any, it uses the mesh of `make run` and the scripted agent.
import { readFileSync } from "node:fs";
import { homedir } from "node:os";
import type { Budget, CreateInput } from "@agentmesh/client";

const { env } = process;

function fail(message: string): never {
  console.error(message);
  process.exit(2);
}

function devMesh(): { httpUrl: string; token: string } {
  const data = env.AGENTMESH_DATA || `${env.XDG_STATE_HOME || `${homedir()}/.local/state`}/agentmesh`;
  try {
    return JSON.parse(readFileSync(`${data}/dev.json`, "utf8"));
  } catch {
    return fail(`There is no mesh in ${data}. Start one with make run, or set AGENTMESH_URL and AGENTMESH_TOKEN.`);
  }
}

function objectIn<Value extends object>(name: string, otherwise: Value): Value {
  const text = env[name];
  if (!text) return otherwise;
  try {
    const value: unknown = JSON.parse(text);
    if (value?.constructor === Object) return value as Value;
  } catch {
    // The message below covers this too.
  }
  return fail(`${name} must be a JSON object.`);
}

function meshAddress(): { httpUrl: string; token: string } {
  if (env.AGENTMESH_TOKEN) return { httpUrl: env.AGENTMESH_URL || "http://127.0.0.1:8080", token: env.AGENTMESH_TOKEN };
  // The local mesh's token must not go to another mesh.
  return env.AGENTMESH_URL ? fail("AGENTMESH_URL needs AGENTMESH_TOKEN.") : devMesh();
}

const address = meshAddress();
export const tenantToken = address.token;
/** The server and the page both call these. */
export const bridges = address.httpUrl.split(",");
export const port = Number(env.PORT || 3000);

// The sandbox confines the agent, and Undo takes its work back, so it need not ask before each edit.
const realAgent: CreateInput = { backend: "opencode", profile: { model: { default: env.MODEL ?? "" }, permissions: { "*": "allow" } } };

/** The input of each app's create. The scripted agent is a command of the backend `shell`. */
export const input = { backend: "shell", ...(env.MODEL && realAgent), ...objectIn<CreateInput>("INPUT", {}) };

/** What each app may spend in all. The mesh refuses the turns of an agent that has a budget but no model for the gateway to meter. */
export const budget = objectIn<Budget>("BUDGET", env.MODEL || input.backend === "shell" ? { maxTokens: 2_000_000 } : {});
