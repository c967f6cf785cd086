// The controls that choose which range a timeline shows.

import { interactively, get } from "./api.js";
import { callouts, fill, h } from "./dom.js";
import { iso, stamp } from "./format.js";
import { isCurrent } from "./freshness.js";
import { go } from "./view.js";

const PRESETS = { "5 min": 300, "30 min": 1800, "3 h": 10800, "24 h": 86400, "7 d": 604800 };
const SHORTEST_S = 10;

const range = (start, end) => ({ from: iso(Math.max(0, Math.floor(start))), to: iso(Math.max(SHORTEST_S, Math.ceil(end))), last: null });

export function rangeControls(path, life) {
  let frame = null, log = null, following = false, edited = false;

  /** The link's parameters for the range as it is shown. */
  const fixed = () => (frame ? range(frame.start, frame.end) : {});
  const zoom = (start, end) => go({ ...range(start, Math.max(end, start + SHORTEST_S)), upto: null });
  const move = (first, last) => {
    const length = frame.end - frame.start, beyond = Math.max(0, frame.end + last * length - Math.max(frame.end, log.known_until));
    zoom(frame.start + first * length - beyond, frame.end + last * length - beyond);
  };
  const latest = (seconds) => go({ at: null, upto: null, ...(log.stale ? range(log.known_until - seconds, log.known_until) : { last: seconds, from: null, to: null }) });

  const button = (text, title, act) => h("button", { title, "aria-label": title, onclick: () => frame && act() }, text);
  const live = button(null, "Follow the log", () => (following ? go(fixed()) : latest(Math.round(frame.end - frame.start))));
  const [from, to] = ["From", "To"].map((label) =>
    h("input.time", { "aria-label": label, title: "UTC. Also 14:05, or 10m ago", required: true, oninput: () => (edited = true) }));
  const problem = h("div", { role: "alert" });
  const forgetEdits = () => {
    edited = false;
    fill(problem);
  };
  const onsubmit = async (event) => {
    event.preventDefault();
    try {
      // The server reads the times, and the link gets them as they are now: "10m ago" would drift.
      const query = { from: from.value, to: to.value, points: 10 };
      const { start, end } = await interactively((signal) => get(`${path}/timeline`, query, AbortSignal.any([signal, life])));
      forgetEdits();
      [from.value, to.value] = [stamp(start), stamp(end)];
      go({ ...range(start, end), at: null, upto: null });
    } catch (error) {
      fill(problem, callouts("trouble", [error.message]));
    }
  };
  addEventListener("hashchange", forgetEdits, { signal: life });
  const element = h("div",
    h("div.bar",
      h("div.bar",
        h("div.joined", Object.entries(PRESETS).map(([text, seconds]) => button(text, `The last ${text}`, () => latest(seconds)))),
        h("div.joined", button("‹", "Earlier", () => move(-0.5, -0.5)), button("−", "Zoom out", () => move(-0.5, 0.5)), button("›", "Later", () => move(0.5, 0.5))),
        live),
      h("form.bar.typed", { onsubmit }, from, "to", to, h("button", "Go"))),
    problem);

  function show(timeline, status, params) {
    [frame, log] = [timeline, status];
    following = !params.has("to") && frame.end >= frame.known_until;
    live.hidden = Boolean(log.stale);
    live.ariaPressed = String(following && isCurrent());
    fill(live, h("span.dot"), isCurrent() ? "Live" : "Not live");
    for (const [input, at] of [[from, frame.start], [to, frame.end]]) {
      if (!edited && input !== document.activeElement) input.value = stamp(at);
    }
  }

  live.hidden = true;
  return { element, show, fixed, zoom };
}
