// Calls to the API: the token, errors, and the event stream.

import { ask, h } from "./dom.js";

// The token goes in a header and never in a cookie or a link, so no other site can use it. It lasts as long as the tab.
const headers = () => (sessionStorage.token ? { Authorization: `Bearer ${sessionStorage.token}` } : {});
const INTERACTIVE_TIMEOUT_MS = 10_000;
// The server sends something on a stream every 15 s.
const STREAM_SILENT_MS = 25_000;
let asking = null;

/** Resolves to whether a token was entered. Callers that ask at the same time share one dialog. */
export function askForToken() {
  const fields = [
    h("p", sessionStorage.token && "That token was refused. ", h("code", "tidebook token"), " prints it, where Tidebook runs."),
    h("p", "On Kubernetes you can give your own token, and see your own namespaces."),
    h("label", "Token", h("input", { name: "token", type: "password", required: true, pattern: "\\s*[ -~]+\\s*" })),
  ];
  const keep = ({ token }) => (sessionStorage.token = token.trim());
  asking ??= ask("This needs the token", "Continue", fields, keep).finally(() => (asking = null));
  return asking;
}

export const isSignedIn = () => Boolean(sessionStorage.token);

/** The page is loaded again, so that nothing which the token showed is left on it. */
export function signOut() {
  sessionStorage.removeItem("token");
  location.reload();
}

/** An error has a `status` if the server answered. */
async function call(path, query, options) {
  const params = new URLSearchParams();
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values ?? []].flat()) params.append(name, value);
  }
  const search = String(params);
  const url = search ? `api/v1/${path}?${search}` : `api/v1/${path}`;
  const response = await fetch(url, { ...options, headers: { ...options.headers, ...headers() } }).catch(unreachable);
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error ?? `The server answered ${response.status}.`), { status: response.status });
}

function unreachable(error) {
  if (error.name === "AbortError") throw error;
  throw new Error(error.name === "TimeoutError" ? "Tidebook does not answer." : "Tidebook cannot be reached.");
}

/** The server has looked at the question and turned it down, so asking again will not help. */
export const isRefusal = (error) => error.status === 400 || error.status === 404;

export async function get(path, query, signal) {
  const response = await call(path, query, { signal });
  return JSON.parse(await response.text().catch(unreachable));
}

/** Makes a request that a person is waiting for. It gives up after a while, and asks for the token if that is needed. */
export async function interactively(request) {
  for (;;) {
    try {
      return await request(AbortSignal.timeout(INTERACTIVE_TIMEOUT_MS));
    } catch (error) {
      if (error.status !== 401 || !(await askForToken())) throw error;
    }
  }
}

export async function post(path, body, signal) {
  const options = { method: "POST", body: JSON.stringify(body), headers: { "Content-Type": "application/json" }, signal };
  return (await call(path, {}, options)).json();
}

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export async function untilVisible() {
  if (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
}

/** The fields of one server-sent event, by name. */
const parseMessage = (block) => Object.fromEntries(block.split("\n").map((line) => line.split(/: (.*)/s)));

/** Follows the event stream. After a break it calls `onbreak` and resumes. EventSource would not send the token. */
export async function follow(query, signal, take, onbreak) {
  let after = "now";
  while (!signal.aborted) {
    const connection = new AbortController();
    const giveUpSoon = () => setTimeout(() => connection.abort(), STREAM_SILENT_MS);
    let timer = giveUpSoon();
    try {
      const { body } = await call("events", { ...query, after }, { signal: AbortSignal.any([signal, connection.signal]) });
      const reader = body.pipeThrough(new TextDecoderStream()).getReader();
      let text = "";
      // A browser allows six connections to a host, so a hidden tab gives its own up.
      while (!document.hidden) {
        const chunk = await reader.read();
        if (chunk.done) break;
        clearTimeout(timer);
        timer = giveUpSoon();
        const blocks = (text + chunk.value).split("\n\n");
        text = blocks.pop();
        const messages = blocks.map(parseMessage);
        after = messages.findLast((message) => message.id)?.id ?? after;
        take(messages.filter((message) => message.data && !message.event).map((message) => JSON.parse(message.data)));
      }
    } catch (error) {
      if (error.status === 400) after = "now";
    }
    clearTimeout(timer);
    connection.abort();
    onbreak();
    await sleep(2000);
    await untilVisible();
  }
}
