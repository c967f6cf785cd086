// A workload's page: its load or signals, pods and phase.

import { badge, callouts, h, s, section } from "./dom.js";
import { count, exact, span } from "./format.js";
import { loadRows } from "./load.js";
import { overrideControls } from "./override.js";
import { AXIS, SPACE, heading, highest, coverageOf, marksRow, spans, stepPath, strip, valueAt } from "./rows.js";
import { ailmentsInWords, hasLoad, signalTable } from "./signals.js";
import { subjectPage } from "./subject.js";
import { tunePanel } from "./tune.js";
import { whatIfPanel } from "./whatif.js";

const HOLDS = {
  no_data: "no data",
  partial_data: "some pods or gateways do not report",
  new_pods: "new pods not measured yet",
  behind: "the decider is behind",
  was_behind: "the decider was behind",
  adopted: "count just adopted",
  silent_source: "its source of load is silent",
  silent_signal: "a signal lacks data",
  unread_signal: "a signal is not read yet",
  tolerance: "tolerance",
  scale_up_delay: "scale-up window",
  scale_down_delay: "scale-down window",
  scale_up_policies: "growth limit",
  scale_down_policies: "shrink limit",
  min_scale: "minimum",
  max_scale: "maximum",
  disabled: "off at zero",
  cannot_scale: "cannot scale its target",
  unwatched: "cluster not watched",
};
const PHASES = { Active: "it has enough ready pods", Activating: "it is waiting for pods to be ready", Inactive: "it is at zero, or on its way there" };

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
    troubles: ailmentsInWords,
    decisions: (timeline) => timeline.decisions,
    explanation,
  });
}

function rows(timeline, whatif) {
  const known = coverageOf(timeline), has = (steps) => steps.some(([, value]) => value);
  const { hold, override, minimum, keda, marks, signals, deciding_signal } = timeline;
  return [
    ...loadRows(timeline, known),
    ...podRows(timeline, known, whatif),
    SPACE,
    signals.length > 0 && strip("Set by", deciding_signal, known, (name) => ["won", name]),
    strip("Phase", timeline.phase, known, (phase) => [phase, phase]),
    has(keda) && strip("KEDA", keda, known, (state) => [/fail|fallback/.test(state) ? "watch" : "note", state]),
    hasLoad(timeline) && (timeline.settings.policy !== "hpa" || has(timeline.panic)) && strip("Panic", timeline.panic, known, () => ["panic", "in panic"]),
    has(hold) && strip("Held", hold, known, (code) => [/data|behind|silent|max_scale|cannot|unwatched/.test(code) ? "watch" : "note", HOLDS[code] ?? code]),
    has(override) && strip("Operator", override, known, (action) => ["note", action]),
    has(minimum) && strip("Schedule", minimum, known, (pods) => ["note", `at least ${pods}`]),
    marks.length > 0 && marksRow(marks),
    AXIS,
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
  const provided = answer.signals.length ? "If no more load comes, it" : "It";
  if (answer.zero_at) blockers.push(`${provided} reaches zero at ${until(answer.zero_at)} at the earliest.`);
  const departures = Object.entries(answer.departures).map(([name, text]) => h("li", h("code", name), `: ${text}`));
  return [
    h("p.summary", { "aria-live": "polite" }, answer.summary),
    answer.phase in PHASES && h("p.state", badge(answer.phase, answer.phase), PHASES[answer.phase], answer.phase === "Active" && answer.mode && " to serve"),
    answer.panic && h("p.state", badge("panic", "In panic"), "load has surged, so it adds pods fast and removes none"),
    signalTable(answer),
    callouts("watch", answer.notes),
    section("Why this count", answer.why_this_count),
    section("Why no change", answer.why_no_change),
    section("What keeps it from zero", blockers),
    section("Last change", answer.last_change ? [answer.last_change] : []),
    departures.length > 0 && h("details", h("summary", `Where the policy ${answer.policy} departs from Knative`), h("ul", departures)),
  ];
}
