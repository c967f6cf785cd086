// A pool's page: its size, and each pod's life.

import { badge, callouts, h, s, section } from "./dom.js";
import { clock, count } from "./format.js";
import { AXIS, band, heading, highest, coverageOf, marksRow, spans, stepPath, valueAt } from "./rows.js";
import { subjectPage } from "./subject.js";
import { link } from "./view.js";

const STAGES = ["starting", "warm", "specializing", "serving", "draining", "quarantined"];
const DECIDED = ["claimed", "draining", "quarantined"];

export function poolPage(root, path, life) {
  const about = (params) => ({ pod: params.get("pod"), function: params.get("function") });
  return subjectPage(root, path, life, { noun: "pool", pods: "warm", margin: 150, about, rows, decisions, explanation });
}

/** When the pool was resized, and when a pod was claimed or taken out of service. */
function decisions({ size, pods, events_from }) {
  const turns = pods.flatMap((life) => life.turns).filter((turn) => DECIDED.includes(turn.stage));
  return [...size.map(([at]) => at), ...turns.map((turn) => turn.at)].filter((at) => at > events_from).sort((a, b) => a - b);
}

function rows(timeline, params) {
  const known = coverageOf(timeline), { size, warm, serving, marks, pods } = timeline;
  const series = [["Size", size, "desired"], ["Warm", warm, "ready"], ["Serving", serving, "load"]];
  const counts = {
    name: "pods",
    height: 120,
    whole: true,
    max: highest(series.flatMap(([, steps]) => steps.map(([, value]) => value))),
    draw: (x, y) => [
      s("path.area.ready", { d: stepPath(warm, known, x, y, true) }),
      s("path.line.load", { d: stepPath(serving, known, x, y) }),
      s("path.line.desired", { d: stepPath(size, known, x, y) }),
    ],
    read: (at) => series.map(([name, steps, kind]) => valueAt(steps, at) != null && [name, count(valueAt(steps, at), "pod"), kind]),
    pick: (at) => ({ at, pod: null, function: null }),
  };
  const wanted = params.get("function");
  const lives = pods.filter((life) => !wanted || life.turns.some((turn) => turn.function === wanted));
  return [
    heading("Pods", [...series.map(([name, , kind]) => [kind, name.toLowerCase()]), known.unrecorded.length > 0 && ["unrecorded", "no record"]]),
    counts,
    marks.length > 0 && marksRow(marks),
    AXIS,
    heading(wanted ? `Pods of ${wanted}` : "Each pod's life", STAGES.map((stage) => [stage, stage])),
    ...lives.map((life) => lifeRow(life, known, life.pod === params.get("pod"))),
    lives.length > 6 && AXIS,
  ];
}

function lifeRow({ pod, turns }, known, chosen) {
  const steps = turns.map((turn) => [turn.at, turn.stage === "gone" ? null : turn]);
  const bands = spans(steps, known);
  // Loading a function takes only a moment, so short stages are drawn last, on top.
  const duration = ([since, until]) => until - since;
  bands.sort((a, b) => duration(b) - duration(a));
  return {
    label: pod,
    href: link({ pod, function: null }),
    chosen,
    height: 20,
    draw: (x) => bands.map(([since, until, turn]) => band(x, since, until, 20, turn.stage, turn.stage === "serving" && turn.function)),
    read: (at) => {
      const turn = turns.findLast((each) => each.at <= at);
      return [[pod, turn ? `${turn.stage} since ${clock(turn.at)}${turn.why && `: ${turn.why}`}` : "not there yet", turn?.stage]];
    },
    pick: (at) => ({ at, pod, function: null }),
  };
}

function explanation(answer) {
  const whole = answer.subject === answer.workload;
  const functions = answer.functions.map((name) => h("a", { href: link({ function: name, pod: null }) }, name));
  return [
    h("div.bar.start", badge(answer.phase, answer.phase), h("b", answer.subject), !whole && h("a", { href: link({ function: null, pod: null }) }, "Show the whole pool")),
    h("p.summary", answer.summary),
    callouts("watch", answer.notes),
    Object.entries(answer.sections).map(([title, lines]) => section(title, lines)),
    !answer.subject.startsWith("function:") && section("Functions", functions),
  ];
}
