// A workload's page: its load, pods and phase.

import { badge, callouts, h, s, section } from "./dom.js";
import { count, exact, number, span } from "./format.js";
import { overrideControls } from "./override.js";
import { AXIS, SPACE, band, heading, highest, coverageOf, marksRow, spans, stepPath, strip, valueAt } from "./rows.js";
import { subjectPage } from "./subject.js";
import { tunePanel } from "./tune.js";
import { whatIfPanel } from "./whatif.js";

const HOLDS = {
  no_data: "no data",
  partial_data: "some pods do not answer",
  new_pods: "new pods not measured yet",
  behind: "the decider is behind",
  adopted: "count just adopted",
  silent_source: "its source of load is silent",
};
const PHASES = { Active: "it has enough ready pods to serve", Activating: "it is waiting for pods to be ready", Inactive: "it is at zero, or on its way there" };

export function workloadPage(root, path, life) {
  let whatif = null;
  return subjectPage(root, path, life, {
    noun: "workload",
    pods: "ready",
    margin: 68,
    controls: overrideControls(path),
    about: () => ({}),
    tabs: (page) => {
      whatif = whatIfPanel(page);
      return { whatif, tune: tunePanel(page) };
    },
    rows: (timeline) => rows(timeline, whatif.result()),
    decisions: (timeline) => timeline.decisions,
    explanation,
  });
}

function rows(timeline, whatif) {
  const known = coverageOf(timeline), has = (steps) => steps.some(([, value]) => value);
  const { hold, override, minimum, marks } = timeline;
  return [
    ...loadRows(timeline, known),
    ...podRows(timeline, known, whatif),
    SPACE,
    strip("Phase", timeline.phase, known, (phase) => [phase, phase]),
    strip("Panic", timeline.panic, known, () => ["panic", "in panic"]),
    has(hold) && strip("Held", hold, known, (code) => [/data|behind|silent/.test(code) ? "watch" : "note", HOLDS[code] ?? code]),
    has(override) && strip("Operator", override, known, (action) => ["note", action]),
    has(minimum) && strip("Schedule", minimum, known, (pods) => ["note", `at least ${pods}`]),
    marks.length > 0 && marksRow(marks),
    AXIS,
  ];
}

function loadRows(timeline, known) {
  const { gaps, ready, target } = timeline, height = 170;
  const load = timeline.load ?? { start: 0, step: 1, mean: [], peak: [], queued: [] };
  const steps = (values) => [...values, null].map((value, index) => [load.start + index * load.step, value]);
  const times = [...ready, ...target].map(([at]) => at).sort((a, b) => a - b);
  const targetLoad = times.map((at) => [at, valueAt(ready, at) * valueAt(target, at) || null]);
  const peak = highest(load.peak), queued = highest(load.queued) > 0, unread = timeline.load_from > timeline.events_from;
  // A target far above the load would flatten it.
  const near = targetLoad.map(([, value]) => (value <= 2 * peak ? value : 0));
  const legend = [
    ["load", load.step > 1 ? `mean and peak per ${span(load.step)}` : "load"],
    queued && ["queued", "waiting for a pod"],
    highest(near) > 0 && ["meant", "ready pods × target"],
    gaps.length > 0 && ["gap", "not measured"],
    known.unrecorded.length > 0 && ["unrecorded", "no record"],
  ];
  const draw = (x, y) => [
    unread && band(x, timeline.events_from, timeline.load_from, height, "unknown", "not read"),
    gaps.map(([since, until]) => band(x, since, until, height, "gap")),
    s("path.area.peak", { d: stepPath(steps(load.peak), known, x, y, true) }),
    s("path.area.load", { d: stepPath(steps(load.mean), known, x, y, true) }),
    s("path.line.load", { d: stepPath(steps(load.mean), known, x, y) }),
    queued && s("path.area.queued", { d: stepPath(steps(load.queued), known, x, y, true) }),
    s("path.line.meant", { d: stepPath(targetLoad, known, x, y) }),
  ];
  const read = (at) => {
    const index = Math.floor((at - load.start) / load.step), mean = load.mean[index];
    const inGap = gaps.some(([since, until]) => since <= at && at <= until);
    const missing = at < timeline.load_from ? "not read" : "no samples";
    const text = mean == null ? missing : number(mean);
    return [
      ["Load", text + (load.peak[index] > mean ? `, peak ${number(load.peak[index])}` : ""), "load"],
      inGap && ["Gap", "the pods' load was not fully measured", "watch"],
      load.queued[index] > 0 && ["Waiting", number(load.queued[index]), "queued"],
      valueAt(targetLoad, at) && ["Ready × target", number(valueAt(targetLoad, at)), "meant"],
    ];
  };
  return [
    heading(timeline.metric === "rps" ? "Requests a second" : "Requests at once", legend),
    { name: "load", height, max: Math.max(peak, highest(near)), draw, read },
  ];
}

function podRows({ desired, ready, start }, known, whatif) {
  const tried = whatif ? [...whatif.candidate.pods.map(([at, ordered]) => [at, ordered]), [whatif.until, null]] : [];
  const shown = spans(desired, known).concat(spans(ready, known), spans(tried, known)).filter(([, until]) => until >= start);
  const draw = (x, y) => [
    s("path.area.ready", { d: stepPath(ready, known, x, y, true) }),
    s("path.line.desired", { d: stepPath(desired, known, x, y) }),
    whatif && s("path.line.whatif", { d: stepPath(tried, known, x, y) }),
  ];
  const read = (at) =>
    [["Ordered", desired, "desired"], ["Ready", ready, "ready"], ["What if", tried, "whatif"]].map(
      ([name, steps, kind]) => valueAt(steps, at) != null && [name, count(valueAt(steps, at), "pod"), kind]);
  const estimate = whatif && ["whatif", `what if (estimate${whatif.trust === "good" ? "" : `: ${whatif.trust}`})`];
  return [
    heading("Pods", [["desired", "ordered"], ["ready", "ready"], estimate]),
    { name: "pods", height: 130, max: highest(shown.map(([, , pods]) => pods)), whole: true, draw, read },
  ];
}

function explanation(answer) {
  const until = (at) => `${exact(at)} (in ${span(at - answer.at)})`;
  const blockers = answer.keeps_from_zero.map((blocker) => blocker.text + (blocker.until ? ` Until ${until(blocker.until)}.` : ""));
  if (answer.zero_at) blockers.push(`If no more load comes, it reaches zero at ${until(answer.zero_at)} at the earliest.`);
  const departures = Object.entries(answer.departures).map(([name, text]) => h("li", h("code", name), `: ${text}`));
  return [
    h("p.summary", { "aria-live": "polite" }, answer.summary),
    answer.phase in PHASES && h("p.state", badge(answer.phase, answer.phase), PHASES[answer.phase]),
    answer.panic && h("p.state", badge("panic", "In panic"), "load has surged, so it adds pods fast and removes none"),
    callouts("watch", answer.notes),
    section("Why this count", answer.why_this_count),
    section("Why no change", answer.why_no_change),
    section("What keeps it from zero", blockers),
    section("Last change", answer.last_change ? [answer.last_change] : []),
    departures.length > 0 && h("details", h("summary", `Where the policy ${answer.policy} departs from Knative`), h("ul", departures)),
  ];
}
