import type { Problem } from "./types";

/** The server's root, which may have a path prefix. Built code is served from its `assets/`. */
export const ROOT_URL = import.meta.env.DEV
  ? `${location.origin}/`
  : import.meta.url.replace(/assets\/[^/]*$/, "");

/** A refusal, or with `status` 0, no answer at all. A conflict has the current `revision`. */
export class ApiError extends Error {
  constructor(
    message: string,
    readonly status = 0,
    readonly problems: Problem[] = [],
    readonly revision: number | null = null,
  ) {
    super(message);
  }
}

export async function request(
  method: string,
  path: string,
  body?: unknown,
  headers?: Record<string, string>,
): Promise<Response> {
  const response = await fetch(`${ROOT_URL}api${path}`, {
    method,
    headers: { "Content-Type": "application/json", ...headers },
    body: JSON.stringify(body),
  }).catch(() => {
    throw new ApiError("The server does not answer. Check that it is still running.");
  });
  if (response.ok) return response;
  if (!response.headers.get("Content-Type")?.includes("json")) {
    throw new ApiError((await response.text()) || response.statusText, response.status);
  }
  const refusal = await response.json();
  throw new ApiError(refusal.error, response.status, refusal.problems, refusal.revision);
}

export async function call<T>(method: string, path: string, body?: unknown): Promise<T> {
  return (await request(method, path, body)).json();
}

export type Query = Record<string, string | string[] | number | boolean | undefined>;

export function get<T>(path: string, query: Query = {}): Promise<T> {
  const parameters = Object.entries(query).flatMap(([name, value]) =>
    [value]
      .flat()
      .flatMap((item) => (item === undefined || item === "" ? [] : [[name, `${item}`]])),
  );
  return call("GET", `${path}?${new URLSearchParams(parameters)}`);
}

export function getFileName(response: Response): string | undefined {
  return response.headers.get("Content-Disposition")?.split('"')[1];
}

/** Unlike `crypto.randomUUID`, this also works over plain HTTP. */
export const createRequestId = () => crypto.getRandomValues(new BigUint64Array(2)).join("-");
