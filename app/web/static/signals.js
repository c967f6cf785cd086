// A signal in its own unit, and the table of signals in an explanation.

import { badge, h, table } from "./dom.js";
import { count, exact, number, span } from "./format.js";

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
