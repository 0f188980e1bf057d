// What a new app begins with, and how it is served. For a framework, give `workspace.repoUrl` and `providerOptions.setup`.
import { isUtf8 } from "node:buffer";
import { readdirSync, readFileSync } from "node:fs";
import { join, relative } from "node:path";
import type { CreateInput, ResourceFile } from "@agentmesh/client";

/** The mesh keeps this running, also after a stop, an undo or the loss of the sandbox. */
export const devServer = { name: "web", command: "node serve.mjs", port: 5173 };

/** Returns all the files in and below a folder, for the folder `to` of a workspace. */
export function filesIn(folder: string, to: string): ResourceFile[] {
  const files = readdirSync(folder, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
  return files.map(({ parentPath, name }) => {
    const file = join(parentPath, name);
    const content = readFileSync(file);
    if (!isUtf8(content)) throw new Error(`${file} is not text. Keep such a template in a repository, and give workspace.repoUrl.`);
    return { path: join(to, relative(folder, file)), resource: { kind: "inline", name, content: content.toString() } };
  });
}

const starter = filesIn(`${import.meta.dirname}/../starter`, ".");
const scriptedAgent = filesIn(`${import.meta.dirname}/../scripted`, ".scripted");

/** Adds the starter's files to a create's input. A stored profile brings its own. */
export function starterFor(input: CreateInput): CreateInput {
  const { profile, backend } = input;
  if (typeof profile === "string") return input;
  const files = backend === "shell" ? [...starter, ...scriptedAgent] : starter;
  return { ...input, profile: { ...profile, resources: { files, ...profile?.resources } } };
}
