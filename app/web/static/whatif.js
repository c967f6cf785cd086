// The What if tab: a range of history under other settings.

import { fill, h, table } from "./dom.js";
import { assumptions, rangeParam, runner, verdict } from "./estimate.js";
import { change, count, number, pairs } from "./format.js";
import { hasLoad } from "./signals.js";
import { link } from "./view.js";

const FIGURES = {
  pod_seconds: "Pod-seconds",
  cold_starts: "Cold starts",
  waiting_s: "Seconds of waiting",
  overloaded_s: "Seconds overloaded",
  refused: "Requests refused",
  scale_changes: "Scale changes",
  peak_pods: "Most pods",
};
const BACKLOG_FIGURES = { peak: "highest", mean_wait_s: "mean wait, in seconds", left: "left at the end" };
const ALWAYS_SHOWN = ["pod_seconds", "cold_starts", "waiting_s"];
const IDEAS = ["window=20s", "scale-down-delay=5m", "min-scale=1", "policy=knative", "policy=adaptive"];
const HPA_IDEAS = ["scale-down-delay=60s", "scale-down-delay=10m", "scale-up-tolerance=0.05"];
// A comma before a digit is within a value, as in scale-up-policies=100%/15s,4/15s.
const SEPARATOR = /\s+|,(?!\d)/;

export function whatIfPanel(page) {
  let result = null, linked = "";
  const input = h("input.grow", { "aria-label": "Settings to try", placeholder: "KEY=VALUE KEY=VALUE", required: true, spellcheck: "false" });
  const [present, output, clear] = [h("p.quiet"), h("div"), h("a.button", { hidden: true }, "Clear")];
  const tryOut = (text) => run.start({ whatif: rangeParam(page), set: text.replace(/\s*=\s*/g, "=").split(SEPARATOR).filter(Boolean) });
  const onsubmit = (event) => {
    event.preventDefault();
    tryOut(input.value);
  };
  const ideas = (settings) => [...targetIdeas(settings), ...(settings.policy === "hpa" ? HPA_IDEAS : IDEAS)].map((idea) => h("button.idea", { type: "button", onclick: () => tryOut(idea) }, idea));
  const form = h("form.bar", { onsubmit }, input, h("button.primary", "Try on this range"), clear);
  const run = runner(page, "whatif", output, (answer) => {
    result = answer;
    if (answer) fill(output, compared(answer));
    page.draw();
  });

  function show(params, timeline) {
    const set = params.getAll("set");
    // The input is overwritten only when the link changes, so that a refresh keeps what is being typed.
    if (linked !== set.join(" ")) {
      linked = set.join(" ");
      input.value = linked;
    }
    Object.assign(clear, { hidden: !set.length, href: link({ whatif: null, set: null }) });
    fill(present, "Its settings: ", h("code", pairs(timeline.settings).join(" ") || "all defaults"), !set.length && hasLoad(timeline) && [". Try ", ideas(timeline.settings)]);
    run.show(set.length ? (params.get("whatif") ?? `${params.get("from") ?? ""}~${params.get("to") ?? ""}`) : null, { set });
  }

  return { title: "What if", element: h("div", form, present, output), show, result: () => result };
}

/** Half and twice each signal's target, in the unit in which it is written. A percentage moves by ten points. */
function targetIdeas(settings) {
  const targets = Object.entries(settings).filter(([key]) => key.startsWith("signals."));
  const times = (text, factor) => text.replace(/^[\d.]+/, (digits) => digits * factor);
  const moved = (text, factor) => (text.endsWith("%") ? `${Math.max(1, parseFloat(text) + (factor > 1 ? 10 : -10))}%` : times(text, factor));
  return targets.flatMap(([key, text]) => (targets.length > 2 ? [2] : [0.5, 2]).map((factor) => `${key}=${moved(text, factor)}`));
}

function compared(answer) {
  const sides = [answer.recorded, answer.model, answer.candidate];
  const row = (title, [recorded, model, candidate], estimated) =>
    h("tr", h("td", title), h("td", recorded == null ? h("span.quiet", "unknown") : `${estimated ? "about " : ""}${number(recorded)}`),
      h("td", number(model)), h("td", h("b", number(candidate))),
      h("td", { class: candidate < model ? "better" : candidate > model && "worse" }, change(model, candidate)));
  // A figure that the model does not give means nothing for this workload.
  const rows = Object.entries(FIGURES)
    .filter(([key]) => answer.model[key] != null && (ALWAYS_SHOWN.includes(key) || sides.some((side) => side[key])))
    .map(([key, title]) => row(title, sides.map((side) => side[key]), answer.estimated.includes(key)));
  const backlogs = Object.keys(answer.model.backlogs).flatMap((name) =>
    Object.entries(BACKLOG_FIGURES).map(([key, title]) => row(`${name}: ${title}`, sides.map((side) => side.backlogs[name]?.[key]), key === "mean_wait_s")));
  const requests = answer.requests == null ? "" : `, about ${count(answer.requests, "request")}`;
  return [
    verdict(answer, `${requests}. Its error in pod-seconds: ${number(100 * answer.model_error)} %`),
    h("div.numbers", { class: answer.trust }, table(["", "Recorded", "Model, same settings", "What if", "Against the model"], [rows, backlogs])),
    assumptions(answer),
  ];
}
