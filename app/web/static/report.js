// What the pods on record cost, by workload, namespace or label.

import { get, interactively } from "./api.js";
import { callouts, fill, h, table } from "./dom.js";
import { number, span, stamp } from "./format.js";
import { beginPage } from "./freshness.js";
import { readService } from "./session.js";
import { go, pageOf } from "./view.js";

const FIELDS = {
  from: ["From", "7d ago"],
  to: ["To", "now"],
  by: ["By", "namespace"],
  price: ["Prices for an hour", ""],
};
// The server gives a report up after five minutes.
const TIMEOUT_MS = 310_000;

export function reportPage(root) {
  const groupings = h("datalist", { id: "groupings" });
  const extra = { by: { list: "groupings" }, price: { placeholder: "cpu=0.04 memory=0.005 gpu=2.5", class: "grow" } };
  const inputs = Object.fromEntries(Object.keys(FIELDS).map((name) => [name, h("input", { name }, extra[name])]));
  const onsubmit = (event) => {
    event.preventDefault();
    go(Object.fromEntries(Object.entries(inputs).map(([name, input]) => [name, input.value.trim() || null])));
  };
  const labelled = Object.entries(FIELDS).map(([name, [label]]) => h("label.bar", label, inputs[name]));
  const result = h("div", { role: "status" });
  root.append(h("section.card", h("h1", "Usage"), h("form.bar.start", { onsubmit }, labelled, h("button.primary", "Show"), groupings), result));
  beginPage("report", "Usage", () => {});

  return async (params, signal) => {
    for (const [name, [, usual]] of Object.entries(FIELDS)) inputs[name].value = params.get(name) ?? usual;
    const query = { from: inputs.from.value, to: inputs.to.value, by: inputs.by.value, price: inputs.price.value.split(/\s+/).filter(Boolean) };
    fill(result, h("p.quiet", "Adding up…"));
    try {
      const report = await interactively(() => get("report", query, AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)])));
      fill(groupings, ["workload", "namespace", ...report.labels.map((key) => `label=${key}`)].map((value) => h("option", { value })));
      fill(result, shown(report));
      await readService({}, signal);
    } catch (error) {
      if (!signal.aborted) fill(result, callouts("trouble", [error.message]));
    }
  };
}

function shown(report) {
  const priced = Object.keys(report.prices).length > 0;
  const figure = (value) => h("td", value == null ? h("span.quiet", "unknown") : number(value));
  const row = ({ name, usage, cold_starts, at_maximum_s }, index) =>
    h("tr",
      h("td", !index ? h("b", "All") : report.by === "workload" ? h("a", { href: pageOf(name) }, name) : name),
      [usage.pod_hours, usage.cpu_hours, usage.memory_gib_hours, usage.gpu_hours].map(figure),
      priced && figure(usage.money),
      figure(cold_starts),
      h("td", at_maximum_s ? span(at_maximum_s) : "never"));
  const headings = [report.by, "Pod-hours", "Core-hours", "GiB-hours", "GPU-hours", ...(priced ? ["Money"] : []), "Cold starts", "At maximum"];
  return [
    h("p.state", `As recorded from ${stamp(report.since)} to ${stamp(report.until)} UTC. Resources are what the pods requested.`),
    callouts("watch", report.notes),
    h("div.numbers", table(headings, [report.total, ...report.groups].map(row))),
  ];
}
