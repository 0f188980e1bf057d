import type { Attempt, Bridges, Content } from "./bridges.ts";
import type { CallOptions } from "./mesh.ts";
import { Retry } from "./retry.ts";

export interface UploadOptions extends CallOptions {
  /** Takes the bytes as a tar archive, and the path as the folder to unpack it in. */
  unpack?: boolean;
  /** By default a file keeps its permissions, and a new one gets 0o644. */
  mode?: number;
  /** The time of a file's last change. By default it is the time of the upload. */
  modTime?: Date;
}

export interface Download {
  /** The bytes are a tar archive of a folder's contents. */
  folder: boolean;
  /** The file's permissions, or the folder's own. */
  mode: number;
  modTime?: Date;
  bytes: number;
  /** Reading it fails if it is cut short. */
  body: ReadableStream<Uint8Array>;
}

/** This is longer than a bridge's own limit on a transfer. */
const transferTimeoutMs = 3_660_000;

export function filesPath(environmentId: string, query: Record<string, string>): string {
  return `/v1/environments/${encodeURIComponent(environmentId)}/files?${new URLSearchParams(query).toString()}`;
}

/** Uploads content or, if there is none, downloads. A stream can be read only once, so its upload is not retried. */
export async function transfer(
  bridges: Bridges,
  path: string,
  content: Content | undefined,
  options: (CallOptions & Pick<Attempt, "method">) | undefined,
): Promise<Response> {
  const signal = AbortSignal.any([AbortSignal.timeout(transferTimeoutMs), ...(options?.signal ? [options.signal] : [])]);
  const retry = new Retry(signal, content instanceof ReadableStream ? 0 : bridges.retryForMs);
  for (;;) {
    try {
      return (await bridges.send(path, { content, method: options?.method, signal })).response;
    } catch (error) {
      await retry.after(error);
    }
  }
}

export function downloadOf({ headers, body }: Response): Download {
  const modTime = headers.get("agentmesh-mod-time");
  return {
    ...(modTime && { modTime: new Date(modTime) }),
    folder: headers.get("content-type") === "application/x-tar",
    mode: parseInt(headers.get("agentmesh-mode") ?? "", 8),
    bytes: Number(headers.get("content-length") ?? -1),
    body: body ?? new Blob().stream(),
  };
}
