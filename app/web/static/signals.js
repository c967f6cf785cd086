// A signal in its own unit, and the table of signals in an explanation.

import { h } from "./dom.js";
import { compact, count, exact, number, span } from "./format.js";

const BYTES = [["TiB", 2 ** 40], ["GiB", 2 ** 30], ["MiB", 2 ** 20], ["KiB", 2 ** 10]];
const MOST_AILMENTS_LISTED = 3;

/** The unit in which values up to `most` are best read, and how many of the signal's own make one of it. */
export function unitFor({ unit, kind }, most) {
  return (kind === "memory" && unit === "bytes" && BYTES.find(([, size]) => most >= size)) || [unit, 1];
}

export function amount(signal, value) {
  const [unit, size] = unitFor(signal, value);
  return `${number(value / size)} ${unit}`.trim();
}

/** False for a workload that has only schedules. */
export const hasLoad = ({ metric, signals }) => metric != null || signals.length > 0;

export const isSilent = (ailment) => ["silent", "fallback"].includes(ailment?.health);

export function ailmentInWords({ health, problem }) {
  const state = { ok: "had a problem", partial: "had only a part of its value", silent: "was silent", fallback: "was silent, and asked for its fallback" }[health];
  return [state, problem ? `: ${problem.replace(/\.$/, "")}` : ""];
}

/** The latest of the range's silences and problems, for a reader who cannot point at the chart. */
export function ailmentsInWords({ signals, end, known_until, events_from }) {
  const last = Math.min(end, known_until);
  const periods = signals.flatMap(({ name, ailments }) =>
    ailments.map(([since, ailment], index) => ({ name, ailment, since, until: ailments[index + 1]?.[0] })).filter(({ ailment }) => ailment));
  periods.sort((a, b) => (a.until ?? last + 1) - (b.until ?? last + 1));
  const sentences = periods.slice(-MOST_AILMENTS_LISTED).map(({ name, ailment, since, until }) => {
    const [state, cause] = ailmentInWords(ailment), whole = since > events_from && until != null;
    const from = since > events_from ? exact(Math.floor(since)) : "the range's start";
    const to = until == null ? "the range's end" : exact(Math.floor(until));
    return `The signal ${name} ${state} from ${from} to ${to}${whole ? ` (${span(until - since)})` : ""}${cause}.`;
  });
  const earlier = periods.length - MOST_AILMENTS_LISTED;
  return earlier > 0 ? [...sentences, `The range has ${count(earlier, "more such period")}.`] : sentences;
}

/** What each signal asked for. A workload that has only its requests needs no table to say which won. */
export function signalTable({ signals, deciding_signal, policy }) {
  if (!signals.length || (signals.length === 1 && ["concurrency", "rps"].includes(signals[0].kind))) return null;
  // An HPA's owner knows its values for one pod, which the texts give with their units.
  const isHpa = policy === "hpa";
  const group = (signal) => {
    const { name, value, target, remark } = signal, [unit, size] = isHpa ? ["", 1] : unitFor(signal, Math.max(value, target));
    const cell = (figure, text) => h("td", figure == null ? h("span.quiet", { "aria-label": "none" }, "–") : text);
    const level = signal.health !== "ok" || signal.problem ? "watch" : null;
    return h("tbody", { "data-key": name, class: [level, name === deciding_signal && "won"].filter(Boolean).join(" ") },
      h("tr",
        h("th", { scope: "row", title: `It reads ${signal.reads}.` }, name),
        cell(value, isHpa ? signal.value_text : compact(value / size)), cell(target, isHpa ? signal.target_text : compact(target / size)), cell(signal.count, number(signal.count ?? 0))),
      Boolean(unit || remark) && h("tr", h("td.remark", { colspan: 4 }, unit, unit && remark && " · ", h("span", remark))));
  };
  const headings = ["Signal", ...(isHpa ? ["Value", "Target"] : ["Average", "Target per pod"]), "Pods"].map((heading) => h("th", { scope: "col" }, heading));
  return h("table.signals", { "aria-label": "Signals" }, h("thead", h("tr", headings)), signals.map(group));
}
