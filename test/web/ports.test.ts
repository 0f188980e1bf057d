import assert from "node:assert/strict";
import { test } from "node:test";
import { Mesh, MeshChatTransport } from "@agentmesh/client";
import { Chat } from "@ai-sdk/react";
import type { UIMessage } from "ai";
import { newPage } from "./browser.ts";
import { dev, eventually, mesh, newEnvironment, reservePort } from "./harness.ts";

const server = `perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(LocalAddr => "127.0.0.1:$ENV{PORT}", Listen => 16) or die; warn "up\\n"; sleep'`;

test("a service runs, and a page's token gets a private URL for its port and nothing more", async (t) => {
  const [environmentId, port] = [await newEnvironment(), await reservePort(t)];
  const service = await mesh.putService({ environmentId, name: "web", command: server, port });
  assert.deepEqual([service.status, await mesh.services(environmentId)], ["running", [service]]);
  await eventually("it has a log", async () => (await mesh.serviceLogs(environmentId, "web")) === "up\n");

  const page = new Mesh({ url: dev.httpUrl, token: (await mesh.call("token.create", { environmentId, access: "control" })).token });
  const { url } = await page.exposePort({ environmentId, port });
  assert.deepEqual((await page.ports(environmentId)).map((p) => [p.port, p.listening, p.access, p.url]), [[port, true, "private", url.split("?")[0]]]);
  await assert.rejects(page.exposePort({ environmentId, port, access: "public" }), { code: "permission_denied" });
  await assert.rejects(page.closePort(environmentId, port), { code: "permission_denied" });

  await mesh.closePort(environmentId, port);
  await mesh.deleteService(environmentId, "web");
  assert.deepEqual([await mesh.services(environmentId), await mesh.ports(environmentId)], [[], []]);
});

test("a port that a turn opens is a part of its message, and a line in the console", async (t) => {
  const [environmentId, port] = [await newEnvironment(), await reservePort(t)];
  const transport = new MeshChatTransport(mesh, environmentId);
  const chat = new Chat<UIMessage>({ id: "c", transport });
  const sent = chat.sendMessage({ text: `PORT=${port} ${server}` });
  const portsIn = (message: UIMessage | undefined) => message?.parts.filter((part) => part.type === "data-port");
  await eventually("the port shows", () => portsIn(chat.lastMessage)?.length);
  const runId = chat.lastMessage?.id ?? "";
  await mesh.cancel(runId);
  await sent;
  const parts = [{ type: "data-port", id: `port-${port}`, data: { port } }];
  assert.deepEqual([portsIn(chat.lastMessage), portsIn((await transport.history("c")).at(-1))], [parts, parts]);

  const page = await newPage(t);
  await page.goto(`${dev.httpUrl}/#/turns/${runId}?token=${dev.token}`);
  await page.getByText(`Port ${port} is listening.`).waitFor();
});
