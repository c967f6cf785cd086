import { ask, h } from "./dom.js";

// The token goes in a header and never in a cookie or a link, so no other site can use it. It lasts as long as the tab.
const headers = () => (sessionStorage.token ? { Authorization: `Bearer ${sessionStorage.token}` } : {});
const ATTENDED_TIMEOUT_MS = 10_000;
// The server sends something on a stream every 15 s.
const STREAM_SILENT_MS = 25_000;
let asking = null;

/** Resolves to whether one was given. */
export function askForToken() {
  const fields = [
    h("p", sessionStorage.token && "That token was refused. ", h("code", "tidebook token"), " prints it, where Tidebook runs."),
    h("label", "Token", h("input", { name: "token", type: "password", required: true, pattern: "\\s*[ -~]+\\s*" })),
  ];
  const keep = ({ token }) => (sessionStorage.token = token.trim());
  return (asking ??= ask("This needs the token", "Continue", fields, keep).finally(() => (asking = null)));
}

/** An error has a `status` if the server answered. */
async function call(path, query, options) {
  const given = Object.entries(query).flatMap(([name, value]) => [value ?? []].flat().map((each) => [name, each]));
  const url = `api/v1/${path}${given.length ? "?" : ""}${new URLSearchParams(given)}`;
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

/** For what a person waits on: it gives up after a while, and asks for the token if that is needed. */
export async function attended(request) {
  for (;;) {
    try {
      return await request(AbortSignal.timeout(ATTENDED_TIMEOUT_MS));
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

export async function untilInView() {
  if (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
}

/** Follows the event stream, and resumes it after a break, which `onbreak` is told of. EventSource cannot send the token. */
export async function follow(query, signal, take, onbreak) {
  let after = "now";
  while (!signal.aborted) {
    const connection = new AbortController();
    const giveUpSoon = () => setTimeout(() => connection.abort(), STREAM_SILENT_MS);
    let timer = giveUpSoon();
    try {
      const { body } = await call("events", { ...query, after }, { signal: AbortSignal.any([signal, connection.signal]) });
      const reader = body.pipeThrough(new TextDecoderStream()).getReader();
      // A browser has six connections for a host, so a tab that is out of view lets go of its own.
      for (let text = "", chunk; !document.hidden && !(chunk = await reader.read()).done; ) {
        clearTimeout(timer);
        timer = giveUpSoon();
        const blocks = (text + chunk.value).split("\n\n");
        text = blocks.pop();
        const messages = blocks.map((block) => Object.fromEntries(block.split("\n").map((line) => line.split(/: (.*)/s))));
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
    await untilInView();
  }
}
