// The Tune tab: a search for better settings, with its plots.

import { badge, callouts, copyButton, fill, h, s, table } from "./dom.js";
import { assumptions, rangeParam, runner, verdict } from "./estimate.js";
import { iso, number, pairs, stamp } from "./format.js";
import { highest, scale } from "./rows.js";
import { hasLoad } from "./signals.js";
import { go } from "./view.js";

const INTRO = "Tries other settings and policies. It chooses on the earlier part of the range, and reports on the later.";
const FIGURES = {
  pod_seconds: "Pod-seconds",
  cold_starts: "Cold starts",
  waiting_s: "Seconds of waiting",
  backlog_wait_s: "Seconds in the backlog",
  overloaded_s: "Seconds overloaded",
};

export function tunePanel(page) {
  const output = h("div");
  const start = h("button.primary", { onclick: () => run.start({ tune: rangeParam(page) }) }, "Search on this range");
  const intro = h("span.quiet");
  const run = runner(page, "tune", output, (result) => result && fill(output, report(result)));
  function show(params, timeline) {
    start.hidden = !hasLoad(timeline);
    fill(intro, start.hidden ? "It has only schedules, so there is nothing to tune." : INTRO);
    run.show(start.hidden ? null : params.get("tune"));
  }
  return { title: "Tune", element: h("div", h("div.bar", intro, start), output), show };
}

function report(result) {
  // Figures that mean nothing would only invite a choice between them.
  if (result.trust === "worthless") return [h("p.summary", result.summary), callouts("watch", result.warnings), assumptions(result)];
  const name = (trial) => pairs(trial.changes).join(" ") || "the present settings";
  const kind = (trial) => {
    if (result.present && name(result.present) === name(trial)) return "present";
    if (result.chosen && name(result.chosen) === name(trial)) return "chosen";
    return trial.on_frontier ? "frontier" : "beaten";
  };
  const draw = (trial) => kind(trial) !== "present" && go({ tab: "whatif", whatif: `${iso(result.split)}~${iso(result.until)}`, set: pairs(trial.changes) });
  // A figure that is null means nothing for this workload.
  const columns = Object.keys(FIGURES).filter((key) => result.trials[0]?.later[key] != null);
  const listedFigures = new Set();
  // Of the frontier's trials with equal figures, only the first is listed.
  const isListed = (trial) => {
    if (kind(trial) !== "frontier") return kind(trial) !== "beaten";
    const figures = JSON.stringify([trial.earlier, trial.later]);
    if (listedFigures.has(figures)) return false;
    listedFigures.add(figures);
    return true;
  };
  const listed = result.trials.filter(isListed).map((trial) =>
    h("tr",
      h("td", kind(trial) === "present" ? name(trial) : h("button.idea", { title: "Draw it over the timeline", onclick: () => draw(trial) }, name(trial)),
        kind(trial) === "chosen" && badge("good", result.recommended ? "recommended" : "best on the earlier part")),
      columns.map((key) => h("td", number(trial.later[key]), h("span.earlier", number(trial.earlier[key]))))));
  const paste = toPaste(result);
  const legend = { present: "present", chosen: "chosen", frontier: "on the earlier part's frontier", beaten: "beaten there" };
  return [
    verdict(result, `. The plots show the later part, from ${stamp(result.split)}`),
    h("p.summary", result.summary),
    paste ? h("div.callout.good.paste", h("p", result.paste_into), h("div.bar.start", h("pre", paste), copyButton("Copy", () => paste))) : null,
    h("div.plots", result.weighed.slice(1).map((key) => plot(result.trials, key, kind, name, draw))),
    h("div.bar.start.quiet", Object.entries(legend).map(([id, text]) => h("span", h("span.dot", { class: id }), text))),
    h("div.numbers", table(["Settings: later part (and earlier)", ...columns.map((key) => FIGURES[key])], listed)),
    assumptions(result),
  ];
}

/** `paste_into` sends plain settings to within `settings`, and changes to signals to the level above. */
function toPaste({ recommended, manifest }) {
  const changes = Object.entries(recommended ?? {});
  if (changes.some(([key]) => key.startsWith("signals."))) return manifest;
  return changes.map(([key, value]) => `${key}: ${JSON.stringify(value)}\n`).join("");
}

function plot(trials, key, kind, name, draw) {
  const [width, height, left, bottom] = [420, 220, 52, 38];
  const [across, up] = ["pod_seconds", key].map((figure) => scale(highest(trials.map((trial) => trial.later[figure])), true));
  const x = (value) => left + ((width - left - 24) * value) / across.top;
  const y = (value) => height - bottom - ((height - bottom - 30) * value) / up.top;
  const cheapestFirst = trials.map((trial) => trial.later).sort((a, b) => a.pod_seconds - b.pod_seconds || a[key] - b[key]);
  // The edge joins the trials that do better than every cheaper one.
  const edge = [];
  for (const later of cheapestFirst) {
    if (later[key] < (edge.at(-1)?.[key] ?? Infinity)) edge.push(later);
  }
  const layers = ["beaten", "frontier", "chosen", "present"];
  const dots = layers.flatMap((layer) => trials.filter((trial) => kind(trial) === layer)).map((trial) =>
    s("circle", { class: kind(trial), cx: x(trial.later.pod_seconds), cy: y(trial.later[key]), r: kind(trial) === "chosen" ? 7.5 : 4.5, onclick: () => draw(trial) },
      s("title", `${name(trial)}: ${number(trial.later.pod_seconds)} pod-seconds, ${number(trial.later[key])} ${FIGURES[key].toLowerCase()}`)));
  return s("svg.plot", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${FIGURES[key]} against pod-seconds` },
    s("text.title", { x: left, y: 16 }, FIGURES[key]),
    up.marks.map((mark) => [s("path.grid", { d: `M${left},${y(mark)}H${x(across.top)}` }), s("text.label", { x: left - 10, y: y(mark) + 4 }, number(mark))]),
    across.marks.map((mark) => s("text.tick", { x: x(mark), y: height - bottom + 19 }, number(mark))),
    s("text.tick", { x: x(across.top / 2), y: height - 3 }, "pod-seconds"),
    s("path.line.edge", { d: edge.map((later, index) => `${index ? `H${x(later.pod_seconds)}V` : `M${x(later.pod_seconds)},`}${y(later[key])}`).join("") }),
    dots);
}
