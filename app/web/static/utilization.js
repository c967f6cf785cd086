// Load against capacity, as the fleet's rows and a page's heading show it.

import { h, s } from "./dom.js";
import { count, number } from "./format.js";

const UNITS = { concurrency: "requests at once", rps: "requests a second", pods: "pods in use" };

export function utilization(status) {
  if (!status.utilization) return h("span.quiet", "load not known");
  const { unit, load, partial, capacity, target, waiting } = status.utilization;
  if (load == null) return h("span.quiet", status.desired || status.ready ? "no recent samples" : "no load reported");
  let level = "load";
  if (load > capacity || waiting) level = "trouble";
  else if (target != null && load > target) level = "watch";
  const waits = unit === "pods" ? `${count(waiting, "start")} waiting` : `${count(waiting, "caller")} waiting`;
  return h("span.utilization", { class: level },
    h("span", partial && "at least ", h("b", number(load), capacity > 0 && ` of ${number(capacity)}`), " ", h("span.quiet", UNITS[unit], !capacity && ", no pod ready")),
    meter(load, capacity, target),
    waiting > 0 && h("b.waiting", waits));
}

function meter(load, capacity, target) {
  const share = (value) => `${value && 100 * Math.min(1, value / capacity)}%`;
  return s("svg.meter", { "aria-hidden": "true" },
    s("rect.track", { width: "100%", height: "100%" }),
    s("rect.used", { width: share(load), height: "100%" }),
    target > 0 && target < capacity && s("rect.target", { x: share(target), width: 2, height: "100%" }));
}
