import { fromBase64 } from "./base64.ts";
import type { Bridges } from "./bridges.ts";
import type { Part, TurnInput } from "./contract.ts";
import { MeshError, refusal } from "./errors.ts";
import type { CallOptions } from "./mesh.ts";
import { transfer } from "./transfers.ts";

/** The size of the largest attachment. */
export const maxAttachmentBytes = 20 * 2 ** 20;

export interface AttachOptions extends CallOptions {
  /** Defaults to the name of a `File`. */
  filename?: string | undefined;
}

const scheme = "attachment:";

/** What the mesh takes in one member of a part, and in all the parts, less the members that it adds when it repeats a turn. */
const maxMemberBytes = 512 * 2 ** 10;
const maxTurnBytes = 800 * 2 ** 10 - 256;

export function attachmentsPath(environmentId: string): string {
  return `/v1/environments/${encodeURIComponent(environmentId)}/attachments`;
}

export function attachmentPath(environmentId: string, url: string | undefined): string {
  if (!url || !/^attachment:[0-9a-f]{64}$/.test(url)) throw refusal("invalid_argument", "url must be the url of an attachment");
  return `${attachmentsPath(environmentId)}/${url.slice(scheme.length)}`;
}

function checkSize(blob: Blob, field: string): void {
  if (blob.size <= maxAttachmentBytes) return;
  const message = "the attachment is larger than the limit of 20 MiB; upload it to the workspace, and give its path";
  throw new MeshError({ code: "too_large", message, field, retryable: false });
}

export async function attach(bridges: Bridges, environmentId: string, blob: Blob, options: AttachOptions): Promise<Part> {
  checkSize(blob, "attachment");
  const filename = options.filename ?? (blob as Partial<File>).name ?? "";
  const query = new URLSearchParams({ filename, mediaType: blob.type });
  const response = await transfer(bridges, `${attachmentsPath(environmentId)}?${query.toString()}`, blob, options);
  return (await response.json()) as Part;
}

/**
 * Returns the type for the blob of an attachment. An object URL has the origin of the page that made it, so a type that
 * can hold a script, such as HTML or SVG, would let whoever uploaded the file act as that page.
 */
export function harmlessType(mediaType = ""): string {
  const harmless = /^(image\/(png|jpeg|gif|webp|avif|bmp)|(audio|video)\/[a-z0-9.-]+|application\/pdf|text\/plain)$/;
  return harmless.test(mediaType) ? mediaType : "application/octet-stream";
}

/** Returns a turn as it is if it fits in a message. Otherwise it uploads the files that the turn's parts carry. */
export async function fitted(bridges: Bridges, environmentId: string, turn: TurnInput, { signal }: CallOptions): Promise<TurnInput> {
  if (!turn.parts || fits(turn)) return turn;
  const blobs = turn.parts.map(carriedBy);
  blobs.forEach((blob, i) => blob && checkSize(blob, `turn.parts[${i}]`));
  const parts: Part[] = [];
  for (const [i, part] of turn.parts.entries()) {
    const blob = blobs[i];
    parts.push(blob ? await attach(bridges, environmentId, blob, { filename: part.filename, signal }) : part);
  }
  return { ...turn, parts };
}

function fits({ prompt, parts = [], context }: TurnInput): boolean {
  // Text has at least as many bytes as characters, so most of what is too large need not be encoded.
  const within = (text: string, limit: number) => text.length <= limit && new TextEncoder().encode(text).length <= limit;
  return (
    parts.every(({ url = "", content = "" }) => within(url, maxMemberBytes) && within(content, maxMemberBytes)) &&
    within(JSON.stringify({ prompt, parts, context }), maxTurnBytes)
  );
}

/** Returns the content that a part carries itself. A malformed URL is left for the mesh to refuse. */
function carriedBy({ url = "", content, mediaType }: Part): Blob | undefined {
  if (content) return new Blob([content], { type: mediaType ?? "" });
  const [header, stated, base64] = /^data:([^,]*?)(;base64)?,/.exec(url) ?? [];
  if (!header) return undefined;
  const encoded = url.slice(header.length);
  try {
    return new Blob([base64 ? fromBase64(encoded) : decodeURIComponent(encoded)], { type: mediaType ?? stated ?? "" });
  } catch {
    return undefined;
  }
}
