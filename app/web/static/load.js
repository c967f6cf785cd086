// The rows of a workload's timeline that show its load, or each of its signals, against what its pods should carry.

import { s } from "./dom.js";
import { number, span } from "./format.js";
import { band, heading, highest, spans, stepPath, valueAt } from "./rows.js";
import { ailmentInWords, amount, isSilent, unitFor } from "./signals.js";

const IN_REQUESTS = ["concurrency", "rps", "requests"];
const NO_VALUES = { start: 0, step: 1, mean: [], peak: [], queued: [] };

export function loadRows(timeline, known) {
  const { signals, metric, load, target } = timeline;
  if (!signals.length) return metric ? signalRows({ kind: metric, unit: "", values: load, target, ailments: [] }, 170, timeline, known) : [];
  const height = [170, 110][signals.length - 1] ?? 84;
  return signals.flatMap((signal) => signalRows(signal, height, timeline, known));
}

function titleOf({ name, kind }, unit) {
  if (!name) return kind === "rps" ? "Requests a second" : "Requests at once";
  return kind === "requests" ? "requests at once: any number asks for one pod" : [name, unit].filter(Boolean).join(": ");
}

/** The one signal of a workload that names none has no `name`. */
function signalRows(signal, height, timeline, known) {
  const { name, target, ailments } = signal, { ready } = timeline, load = signal.values ?? NO_VALUES;
  const inRequests = IN_REQUESTS.includes(signal.kind), gaps = inRequests ? timeline.gaps : [];
  const steps = (values) => [...values, null].map((value, index) => [load.start + index * load.step, value]);
  const times = [...ready, ...target].map(([at]) => at).sort((a, b) => a - b);
  const capacity = times.map((at) => [at, valueAt(ready, at) * valueAt(target, at) || null]);
  const peak = highest(load.peak), queued = highest(load.queued) > 0, unread = timeline.load_from > timeline.events_from;
  // Requests far below their target would be flattened. Among several signals, that is what shows which one matters.
  const near = highest(capacity.map(([, value]) => (name || value <= 2 * peak ? value : 0)));
  const [unit, size] = unitFor(signal, Math.max(peak, near));
  const ailing = spans(ailments, known), silences = ailing.filter(([, , ailment]) => isSilent(ailment));
  const problems = ailing.filter(([, , ailment]) => !isSilent(ailment));
  // A point of the chart can be wider than a silence, and its value must not be drawn across that.
  const unheard = [...known.unrecorded, ...silences.map(([started_at, ended_at]) => ({ started_at, ended_at }))];
  const heard = { ...known, unrecorded: unheard.sort((a, b) => a.started_at - b.started_at) };
  const won = timeline.signals.length > 1 ? spans(timeline.deciding_signal, known).filter(([, , winner]) => winner === name) : [];
  const legend = [
    ["load", load.step > 1 ? `mean and peak per ${span(load.step)}` : inRequests ? "load" : "value"],
    queued && ["queued", "waiting for a pod"],
    near > 0 && ["meant", "ready pods × target"],
    won.length > 0 && ["won", "set the count"],
    gaps.length > 0 && ["gap", "not measured"],
    silences.length > 0 && ["gap", "silent"],
    problems.length > 0 && ["ailing", "a problem"],
    known.unrecorded.length > 0 && ["unrecorded", "no record"],
  ];
  const draw = (x, scaled) => {
    const y = (value) => scaled(value / size);
    return [
      unread && band(x, timeline.events_from, timeline.load_from, height, "unknown", "not read"),
      gaps.map(([since, until]) => band(x, since, until, height, "gap")),
      problems.map(([since, until]) => band(x, since, until, height, "ailing")),
      silences.map(([since, until]) => band(x, since, until, height, "gap silent")),
      s("path.area.peak", { d: stepPath(steps(load.peak), heard, x, y, true) }),
      s("path.area.load", { d: stepPath(steps(load.mean), heard, x, y, true) }),
      s("path.line.load", { d: stepPath(steps(load.mean), heard, x, y) }),
      queued && s("path.area.queued", { d: stepPath(steps(load.queued), known, x, y, true) }),
      s("path.line.meant", { d: stepPath(capacity, known, x, y) }),
      won.map(([since, until]) => band(x, since, until, 6, "won")),
    ];
  };
  const read = (at) => {
    const index = Math.floor((at - load.start) / load.step), mean = load.mean[index], meant = valueAt(capacity, at);
    const ailment = valueAt(ailments, at), inGap = gaps.some(([since, until]) => since <= at && at <= until);
    let text = at < timeline.load_from ? "not read" : "no samples";
    if (mean != null) text = amount(signal, mean) + (load.peak[index] > mean ? `, peak ${amount(signal, load.peak[index])}` : "");
    if (name && mean != null && meant) text += `; its pods are meant for ${amount(signal, meant)}`;
    return [
      !isSilent(ailment) && [name ?? "Load", text, "load"],
      ailment && [name, ailmentInWords(ailment).join(""), "watch"],
      inGap && ["Gap", "the pods' load was not fully measured", "watch"],
      load.queued[index] > 0 && ["Waiting", number(load.queued[index]), "queued"],
      !name && meant && ["Ready × target", number(meant), "meant"],
    ];
  };
  const title = titleOf(signal, unit);
  return [
    heading(signal.present === false ? `${title} (removed)` : title, legend, name && `${title}. It reads ${signal.reads}.`),
    { name: name ? `signal:${name}` : "load", height, max: Math.max(peak, near) / size, draw, read },
  ];
}
