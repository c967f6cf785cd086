// The What if tab: a range of history under other settings.

import { fill, h, table } from "./dom.js";
import { assumptions, rangeParam, runner, verdict } from "./estimate.js";
import { change, count, number, pairs } from "./format.js";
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
const IDEAS = ["window=20s", "scale-down-delay=5m", "min-scale=1", "policy=knative", "policy=adaptive"];

export function whatIfPanel(page) {
  let result = null, linked = null;
  const input = h("input.grow", { "aria-label": "Settings to try", placeholder: "KEY=VALUE KEY=VALUE", required: true, spellcheck: "false" });
  const [present, output, clear] = [h("p.quiet"), h("div"), h("a.button", { hidden: true }, "Clear")];
  const tryOut = (text) => run.start({ whatif: rangeParam(page), set: text.replace(/\s*=\s*/g, "=").split(/[\s,]+/).filter(Boolean) });
  const onsubmit = (event) => {
    event.preventDefault();
    tryOut(input.value);
  };
  const ideas = () => IDEAS.map((idea) => h("button.idea", { type: "button", onclick: () => tryOut(idea) }, idea));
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
    fill(present, "Its settings: ", h("code", pairs(timeline.settings).join(" ") || "all defaults"), !set.length && [". Try ", ideas()]);
    run.show(set.length ? (params.get("whatif") ?? `${params.get("from") ?? ""}~${params.get("to") ?? ""}`) : null, { set });
  }

  return { title: "What if", element: h("div", form, present, output), show, result: () => result };
}

function compared(answer) {
  const { recorded, model, candidate } = answer;
  const asRecorded = (key) => (recorded[key] == null ? h("span.quiet", "unknown") : `${answer.estimated.includes(key) ? "about " : ""}${number(recorded[key])}`);
  const rows = Object.entries(FIGURES)
    .filter(([key], index) => index < 3 || recorded[key] || model[key] || candidate[key])
    .map(([key, title]) =>
      h("tr", h("td", title), h("td", asRecorded(key)), h("td", number(model[key])), h("td", h("b", number(candidate[key]))),
        h("td", { class: candidate[key] < model[key] ? "better" : candidate[key] > model[key] && "worse" }, change(model[key], candidate[key]))));
  return [
    verdict(answer, `, about ${count(answer.requests, "request")}. Its error in pod-seconds: ${number(100 * answer.model_error)} %`),
    h("div.numbers", { class: answer.trust }, table(["", "Recorded", "Model, same settings", "What if", "Against the model"], rows)),
    assumptions(answer),
  ];
}
