// What a new app begins with, and how it is served. For a framework, give `workspace.repoUrl` and `setup`, and run its dev server.
import { readdirSync, readFileSync } from "node:fs";
import type { CreateInput, ResourceFile } from "@agentmesh/client";

/** The mesh keeps this running, also after a stop, an undo or the loss of the sandbox. */
export const devServer = { name: "web", command: "node serve.mjs", port: 5173 };

function filesIn(folder: string, to: string): ResourceFile[] {
  const from = `${import.meta.dirname}/../${folder}`;
  return readdirSync(from).map((name) => {
    return { path: to + name, resource: { kind: "inline", name, content: readFileSync(`${from}/${name}`, "utf8") } };
  });
}

/** Adds the starter's files to a create's input. A stored profile brings its own. */
export function starterFor(input: CreateInput): CreateInput {
  const { profile, backend } = input;
  if (typeof profile === "string") return input;
  const files = [...filesIn("starter", ""), ...(backend === "shell" ? filesIn("scripted", ".scripted/") : [])];
  return { ...input, profile: { ...profile, resources: { files, ...profile?.resources } } };
}
