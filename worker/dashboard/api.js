// Talking to the gateway. Paths are relative, so that a proxy can serve the dashboard under a prefix.

import { parse } from "./format.js";

const TOKEN = "retinue.token";

/** Fires `unauthorized`, and `reachability` with a `detail` that is an error's message or null. */
export const connection = new EventTarget();

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  get passing() {
    return this.status === 0 || this.status >= 500;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const setToken = (token) => sessionStorage.setItem(TOKEN, token);
export const runPath = (id, rest = "") => `v1/runs/${encodeURIComponent(id)}${rest}`;

export function query(path, parameters) {
  return `${path}?${new URLSearchParams(Object.entries(parameters).filter(([, value]) => value))}`;
}

async function send(path, { method = "GET", body, headers = {}, signal } = {}) {
  if (hasToken()) headers.Authorization = `Bearer ${sessionStorage.getItem(TOKEN)}`;
  if (body) headers["Content-Type"] = "application/json";
  let response, error;
  try {
    response = await fetch(path, { method, headers, signal, body: body && JSON.stringify(body) });
  } catch {
    signal?.throwIfAborted();
    error = new ApiError(0, "The gateway does not answer.");
  }
  if (response && !response.ok) {
    const refusal = await response.json().catch(() => null);
    error = new ApiError(response.status, refusal?.error?.message ?? `The gateway answered ${response.status}.`);
  }
  connection.dispatchEvent(new CustomEvent("reachability", { detail: error?.passing ? error.message : null }));
  if (error?.status === 401) connection.dispatchEvent(new Event("unauthorized"));
  if (error) throw error;
  return response;
}

async function json(path, options) {
  const response = await send(path, options);
  return response.status === 204 ? null : parse(await response.text());
}

export const get = (path, signal) => json(path, { signal });
export const post = (path, body, headers) => json(path, { method: "POST", body, headers });
export const remove = (path) => json(path, { method: "DELETE" });

/** The first `count` items of a listing, and whether it has more. */
export async function list(path, parameters, count, signal) {
  const items = [];
  let after = null;
  do {
    const page = await get(query(path, { ...parameters, after, limit: Math.min(1000, count - items.length) }), signal);
    items.push(...page.items);
    after = page.next;
  } while (after && items.length < count);
  return { items, more: Boolean(after) };
}

/** Give every event of a run to `onEvent` once, across broken connections. An EventSource could not send the token. */
export async function follow(id, onEvent, signal) {
  let cursor = "";
  while (!signal.aborted) {
    try {
      const response = await send(runPath(id, "/events"), { signal, headers: { "Last-Event-ID": cursor } });
      if (response.status === 204) return;
      for await (const event of readEvents(response.body)) {
        cursor = event.cursor;
        onEvent(event);
        if (event.type === "run_ended") return;
      }
    } catch (error) {
      if (error instanceof ApiError && !error.passing) return;
    }
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}

async function* readEvents(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const frames = (rest + chunk.value).split("\n\n");
    rest = frames.pop();
    for (const frame of frames) {
      if (frame.startsWith("id: ")) yield parse(frame.slice(frame.indexOf("\ndata: ") + "\ndata: ".length));
    }
  }
}
