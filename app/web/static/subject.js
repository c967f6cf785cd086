// What a workload's page and a pool's have in common: a range, a timeline, an explanation and the events.

import { get, isRefusal } from "./api.js";
import { Chart } from "./chart.js";
import { badge, callouts, copyButton, fill, h } from "./dom.js";
import { count, exact, iso, number, span, stamp } from "./format.js";
import { beginPage, forget, isCurrent, keepFresh } from "./freshness.js";
import { historyPanel } from "./history.js";
import { rangeControls } from "./range.js";
import { utilization } from "./utilization.js";
import { readService } from "./session.js";
import { amend, current, go, link } from "./view.js";

const HINT = "Click a moment to have it explained, or go between decisions with ← and →. Drag to zoom. Times are UTC.";
const LONGEST_PERIOD_MS = 30_000, MOST_GAPS_LISTED = 3, STEPS_ACROSS = 100;

const momentOf = (params) => Date.parse(params.get("at")) / 1000 || null;

/**
 * `kind` has: noun, pods, margin, rows(timeline, params), decisions(timeline), about(params) and explanation(answer).
 * It may have tabs(page), troubles(timeline) and controls.
 */
export function subjectPage(root, path, life, kind) {
  const name = path.split("/").slice(1).join("/");
  let frame = null, log = null, params = null, explanation = null, steppedTo = null;

  const ranges = rangeControls(path, life);
  // Picking a moment stops the range from moving, so that the address goes on showing it.
  const picked = ({ at, ...more }) => ({ ...ranges.fixed(), ...more, upto: null, at: iso(Math.min(at, frame.known_until)) });
  const chart = new Chart({ margin: kind.margin, onpick: (moment) => go(picked(moment)), onzoom: ranges.zoom, onstep: step }, life);
  const drawChart = () => frame && chart.show(frame, kind.rows(frame, params), momentOf(params));
  const [statusBar, notes, gaps, missing] = [h("div.bar"), h("div"), h("div"), h("div")];
  const [explained, tabBar, hint] = [h("aside.card.explanation"), h("nav.tabs"), h("p.hint", { role: "status" })];
  const page = { path, life, fixed: ranges.fixed, draw: drawChart, about: kind.about };
  const tabs = { events: historyPanel(page), ...kind.tabs?.(page) };
  const share = copyButton("Copy link", () => new URL(link(ranges.fixed()), location.href).href);
  const body = h("div", { hidden: true },
    h("div.bar.subject", h("div.bar", h("h1", name), statusBar), h("div.bar", kind.controls?.button, share)),
    kind.controls?.receipt,
    h("div.columns",
      h("div.stack",
        h("section.card", ranges.element, notes, chart.element, gaps, hint),
        h("section.card", tabBar, Object.values(tabs).map((tab) => tab.element))),
      explained));
  root.append(missing, body);

  /** All that says "now" or "live" is written here. */
  function label() {
    if (log) fill(statusBar, statusLine(log, kind));
    if (frame) ranges.show(frame, log, params);
    if (explanation) fill(explained, explanationHeading(explanation, log), explanation.parts());
  }
  beginPage(kind.noun, name, label);

  function step(direction, byTime) {
    // Keys can repeat faster than views are shown, so the moment is read from the address and not from `params`.
    const first = Math.max(frame.start, frame.begins), last = Math.min(frame.end, frame.known_until);
    const chosen = momentOf(current().params);
    const from = chosen ?? (direction < 0 ? last + 0.001 : first - 0.001);
    const stride = Math.max(1, Math.round((frame.end - frame.start) / STEPS_ACROSS)), decisions = kind.decisions(frame);
    const decision = direction < 0 ? decisions.findLast((at) => at < from - 0.0005) : decisions.find((at) => at > from + 0.0005);
    const at = byTime ? Math.min(last, Math.max(first, from + direction * stride)) : decision;
    if (at == null) return fill(hint, `This range has no ${direction < 0 ? "earlier" : "later"} decision.`);
    // A run of steps is one entry of the browser's history, so Back returns to where it began.
    if (chosen != null && chosen === steppedTo) amend(picked({ at }));
    else go(picked({ at }));
    steppedTo = momentOf(current().params);
  }

  async function readStatus(signal) {
    const [answer, service] = await Promise.all([get(path, {}, signal), readService(kind.controls?.query ?? {}, signal)]);
    log = answer;
    kind.controls?.show(log.status, service);
    label();
    return log;
  }

  async function readTimeline(signal, first) {
    const last = Number(params.get("last"));
    const range = last > 0 ? { from: iso(Math.max(0, log.known_until - last)) } : { from: params.get("from"), to: params.get("to") };
    const key = JSON.stringify(range), points = Math.min(4000, Math.round(chart.width / 1.5));
    // A step to another moment need not wait for the same timeline to be read again.
    if (!(first && range.to && frame?.key === key)) frame = { key, ...(await get(`${path}/timeline`, { ...range, points }, signal)) };
    fill(notes, callouts("watch", frame.notes));
    fill(gaps, callouts("unrecorded", gapsInWords(frame.unrecorded)), callouts("watch", kind.troubles?.(frame) ?? []));
    label();
    drawChart();
    // A long range takes seconds to read, so it is read only twice in the time that one point spans. A past one hardly changes.
    const settled = range.to && frame.end + 30 < frame.known_until;
    const point_ms = (1000 * (frame.end - frame.start)) / points;
    return { known_until: frame.known_until, period_ms: settled ? LONGEST_PERIOD_MS : Math.min(LONGEST_PERIOD_MS, point_ms / 2) };
  }

  async function readExplanation(signal) {
    const moment = momentOf(params), chosen = moment != null, atEnd = frame.end >= frame.known_until;
    const latest = atEnd && !chosen, at = Math.min(moment ?? (latest ? Infinity : frame.end), log.known_until);
    try {
      const answer = await get(`${path}/explain`, { at: latest && !log.stale ? null : iso(at), ...kind.about(params) }, signal);
      explanation = { at: latest ? answer.at : at, chosen, latest, parts: () => kind.explanation(answer) };
    } catch (error) {
      if (!isRefusal(error)) throw error;
      explanation = { at, chosen, latest, parts: () => callouts("note", [error.message]) };
    }
    label();
  }

  async function readDetails(signal) {
    const { known_until } = log;
    await Promise.all([readExplanation(signal), ...Object.values(tabs).map((tab) => tab.show(params, frame, signal))]);
    body.ariaBusy = "false";
    return { known_until };
  }

  function showRefusal(error) {
    const way = error?.status === 404 ? h("a", { href: "#/" }, "See the fleet") : h("a", { href: `#/${path}` }, "Start afresh");
    fill(missing, error && h("p.callout.trouble", { role: "alert" }, error.message, " ", way));
    body.hidden = Boolean(error);
  }

  return (viewParams, view) => {
    params = viewParams;
    const open = Object.hasOwn(tabs, params.get("tab")) ? params.get("tab") : "events";
    fill(tabBar, Object.entries(tabs).map(([id, tab]) => h("a", { href: link({ tab: id }), "aria-current": id === open && "true" }, tab.title)));
    for (const [id, tab] of Object.entries(tabs)) tab.element.hidden = id !== open;
    fill(hint, HINT);
    body.ariaBusy = "true";
    drawChart();

    /** Each feed starts once the one before has an answer. From then on, a slow one does not hold up the others. */
    function start([[feed, read], ...later]) {
      let first = true, refused = false;
      const refresh = async (signal) => {
        try {
          const answer = await read(signal, first);
          if (first || refused) showRefusal(null);
          if (first && later.length) start(later);
          first = refused = false;
          return answer;
        } catch (error) {
          if (!isRefusal(error)) throw error;
          showRefusal(error);
          refused = true;
          // What an earlier view read is hidden with the rest, so its age no longer matters.
          if (first) for (const [laterFeed] of later) forget(laterFeed);
          return {};
        }
      };
      keepFresh(feed, refresh, view);
    }
    start(Object.entries({ status: readStatus, timeline: readTimeline, details: readDetails }));
  };
}

function momentTitle(chosen, latest, log) {
  if (chosen) return "The chosen moment";
  if (!latest) return "The end of the range";
  if (isCurrent()) return "Now";
  return log.stale ? "The end of the log" : "Last known";
}

function explanationHeading({ at, chosen, latest }, log) {
  const unpick = chosen && h("a.button", { href: link({ at: null, upto: null }), "aria-label": "Forget this moment" }, "×");
  const title = momentTitle(chosen, latest, log);
  return h("div.bar", { "data-key": "head" }, h("div", h("h3", title), h("h2", `${exact(at)} UTC`)), unpick);
}

function statusLine({ status, stale, known_until }, kind) {
  const past = stale ? "at the log's end:" : `as of ${stamp(known_until)}:`;
  return [
    h("span.quiet", isCurrent() ? "now:" : past),
    badge(status.phase, status.phase),
    status.phase !== "Removed" && h("span", `${number(status.ready)} of ${count(status.desired, "pod")} ${kind.pods}`),
    status.phase !== "Removed" && utilization(status),
    status.policy !== "pool" && status.utilization?.unit !== "none" && h("span.quiet", `policy ${status.policy}`),
    status.concerns.map((concern) => badge(concern.level, concern.text)),
  ];
}

function gapsInWords(unrecorded) {
  const earlier = unrecorded.length - MOST_GAPS_LISTED;
  const sentences = unrecorded.slice(-MOST_GAPS_LISTED).map(({ started_at, ended_at, text }) =>
    `Nothing is known from ${exact(started_at)} to ${exact(ended_at)} (${span(ended_at - started_at)}): ${text}.`);
  return earlier > 0 ? [...sentences, `The range has ${count(earlier, "earlier gap")} too.`] : sentences;
}
