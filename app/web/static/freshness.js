// Keeps every page's figures fresh, and alone decides whether they are current.
//
// They are current while each of the page's feeds has a recent answer, and the server says that its log is being kept.
// An answer's age counts from when it was asked for, by this browser. No time of the server's is compared with the
// browser's clock, since the two need not agree.

import { askForToken, sleep, untilVisible } from "./api.js";
import { fill, h } from "./dom.js";
import { clock, span, stamp } from "./format.js";

const PERIOD_MS = 2000, SHORTEST_REST_MS = 500;
// How overdue an answer may be before the page stops being current.
const GRACE_MS = 5000;
// A request can be lost, so it is given up and made again. The wait doubles, so that a slow server still gets through.
const FIRST_TIMEOUT_MS = 6000, LONGEST_TIMEOUT_MS = 48_000;

const [crumbs, pulse, stale, failure] = ["crumbs", "pulse", "stale", "failure"].map((id) => document.getElementById(id));
const feeds = new Map();
let title = "";
let onchange = () => {};
let current = false;
let deciderBehind = false;
let tokenDeclined = false;
// Resting feeds wait on `woken`, which `wakeFeeds` resolves.
let wakeFeeds, woken;

/** Returns a function that gives the milliseconds since. */
function stopwatch() {
  // The steady clock stands still while a phone sleeps, and the wall clock can be set back. Neither may hide an age.
  const [steady, wall] = [performance.now(), Date.now()];
  return () => Math.max(performance.now() - steady, Date.now() - wall);
}

/** Whether what the page shows may be called live, or now. */
export const isCurrent = () => current;

/** Whether recent samples may be waiting unread, so that their lack says nothing of their source. */
export const isDeciderBehind = () => deciderBehind;

/** Begins a page. `relabel` is called whenever it becomes current, or stops being so. */
export function beginPage(kind, name, relabel) {
  title = name ? `${name} · Tidebook` : "Tidebook";
  fill(crumbs, name ? [h("a", { href: "#/" }, "Fleet"), h("span", kind), h("span", name)] : h("span", "Fleet"));
  feeds.clear();
  onchange = relabel;
  current = false;
  updateFreshness();
}

export function refreshNow() {
  wakeFeeds?.();
  woken = new Promise((resolve) => (wakeFeeds = resolve));
}

/**
 * Calls `refresh(signal)` again and again, until `signal` says to stop. It shows what it reads, and resolves to
 * {known_until, stale, behind} as the server gave them, with `period_ms` if it need not be called so often.
 *
 * A later feed of the same name takes over this one's age, since what was shown stays until it is replaced.
 */
export async function keepFresh(name, refresh, signal) {
  const feed = feeds.get(name) ?? { age: stopwatch(), answer: null, error: null };
  feeds.set(name, feed);
  let timeout = FIRST_TIMEOUT_MS;
  while (!signal.aborted) {
    const age = stopwatch(), wanted = woken, expiry = AbortSignal.timeout(timeout);
    try {
      const answer = await refresh(AbortSignal.any([signal, expiry]));
      if (signal.aborted) return;
      Object.assign(feed, { age, answer, error: null });
      timeout = Math.min(LONGEST_TIMEOUT_MS, Math.max(FIRST_TIMEOUT_MS, 2 * age()));
    } catch (error) {
      if (signal.aborted) return;
      // A timeout is not shown as an error, since the growing age already shows it.
      feed.error = expiry.aborted ? null : error;
      if (expiry.aborted) timeout = Math.min(LONGEST_TIMEOUT_MS, 2 * timeout);
      if (error.status === 401 && !tokenDeclined) enterToken();
    }
    updateFreshness();
    const period = feed.error || expiry.aborted ? PERIOD_MS : periodOf(feed);
    await Promise.race([sleep(Math.max(SHORTEST_REST_MS, period - age())), wanted]);
    await untilVisible();
  }
}

export const forget = (name) => feeds.delete(name);

const periodOf = (feed) => Math.max(PERIOD_MS, feed.answer?.period_ms ?? 0);

async function enterToken() {
  tokenDeclined = !(await askForToken());
  if (!tokenDeclined) refreshNow();
}

function updateFreshness() {
  const all = [...feeds.values()];
  const answers = all.map((feed) => feed.answer).filter((answer) => answer?.known_until);
  const failed = all.find((feed) => feed.error);
  const late = all.find((feed) => feed.age() > periodOf(feed) + GRACE_MS);
  const behind = failed ?? late;
  const ended = answers.find((answer) => answer.stale);
  const lagging = answers.find((answer) => answer.behind);
  const [was, wasBehind] = [current, deciderBehind];
  current = answers.length > 0 && !behind && !ended;

  setBanner(stale, !behind && (ended?.stale ?? lagging?.behind));
  deciderBehind = Boolean(lagging);
  setBanner(failure, behind && trouble(behind));
  if (behind) fill(pulse, h("span.dot.trouble"), "Not current", behind.answer && `: ${span(behind.age() / 1000)} old`);
  else if (ended) fill(pulse, h("span.dot.watch"), `Log ends ${stamp(ended.known_until)} UTC`);
  else if (lagging) fill(pulse, h("span.dot.watch"), "Decider behind");
  else if (current) fill(pulse, h("span.dot.good"), `Current at ${clock(answers[0].known_until)} UTC`);
  else fill(pulse, all.some((feed) => !feed.answer) && "Loading…");
  document.title = behind ? `Not current · ${title}` : title;
  document.body.classList.toggle("outdated", Boolean(behind));
  if (current !== was || deciderBehind !== wasBehind) onchange();
}

function trouble({ error, answer }) {
  const asOf = answer?.known_until && ` What is shown is as of ${stamp(answer.known_until)} UTC.`;
  if (error?.status === 401) return ["Tidebook needs its token.", asOf, " ", h("button", { onclick: enterToken }, "Enter the token")];
  return [error?.message ?? "Tidebook is slow to answer, or does not answer.", asOf, " This page keeps trying."];
}

function setBanner(banner, parts) {
  banner.hidden = !parts;
  fill(banner, parts);
}

refreshNow();
setInterval(updateFreshness, 500);
document.addEventListener("visibilitychange", () => {
  updateFreshness();
  refreshNow();
});
