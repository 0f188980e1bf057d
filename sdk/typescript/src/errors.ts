import type { Code, ErrorDetails, ErrorInfo } from "./contract.ts";

/** A refusal by the mesh, or with the code `unavailable` a failure to reach it. */
export class MeshError extends Error {
  override readonly name = "MeshError";
  readonly code: Code;
  /** The same request may succeed later. */
  readonly retryable: boolean;
  /** The path of the member at fault. */
  readonly field: string | undefined;
  readonly details: ErrorDetails;

  constructor(info: ErrorInfo, options?: ErrorOptions) {
    super(info.message, options);
    this.code = info.code;
    this.retryable = info.retryable;
    this.field = info.field;
    this.details = info.details ?? {};
  }
}

export function unavailable(message: string, cause?: unknown): MeshError {
  return new MeshError({ code: "unavailable", message, retryable: true }, { cause });
}

export function refusal(code: Code, message: string): MeshError {
  return new MeshError({ code, message, retryable: false });
}

/** Returns a handler for `catch` that turns an error with one of the codes into null, and throws any other. */
export function nullIf(...codes: Code[]): (error: unknown) => null {
  return (error) => {
    if (error instanceof MeshError && codes.includes(error.code)) return null;
    throw error;
  };
}
