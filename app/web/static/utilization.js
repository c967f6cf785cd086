// Load against capacity, as the fleet's rows and a page's heading show it.

import { h, s } from "./dom.js";
import { compact, count } from "./format.js";
import { isDeciderBehind } from "./freshness.js";
import { unitFor } from "./signals.js";

const UNITS = { concurrency: "requests at once", rps: "requests a second", pods: "pods in use" };

export function utilization(status) {
  if (!status.utilization) return h("span.quiet", "load not known");
  const { unit, signal, load, partial, capacity, target, waiting } = status.utilization;
  if (unit === "none") return h("span.quiet", "only schedules");
  if (load == null) return h("span.quiet", withoutLoad(status));
  let level = "load";
  // A signal's target is an aim. What its pods could take beyond that is not known.
  if (waiting || (capacity != null && load > capacity && !(signal && capacity === target))) level = "trouble";
  else if (target != null && load > target) level = "watch";
  const waits = unit === "pods" ? `${count(waiting, "start")} waiting` : `${count(waiting, "caller")} waiting`;
  const [words, size] = unit === "signal" ? unitFor(signal, Math.max(load, capacity)) : [UNITS[unit], 1];
  const after = [words, !capacity && !status.ready && (load > 0 || !signal) && "no pod ready"].filter(Boolean).join(", ");
  return h("span.utilization", { class: level },
    h("span", unit === "signal" && `${signal.name}: `, partial && "at least ",
      h("b", compact(load / size), capacity > 0 && ` of ${compact(capacity / size)}`), " ", h("span.quiet", after)),
    capacity != null && meter(load, capacity, target),
    waiting > 0 && h("b.waiting", waits));
}

function withoutLoad({ silent_signals: silent, desired, ready }) {
  if (silent.length) return `no value from ${silent.join(", ")}`;
  if (isDeciderBehind()) return "samples not read yet";
  return desired || ready ? "no recent samples" : "no load reported";
}

function meter(load, capacity, target) {
  const share = (value) => `${value && 100 * Math.min(1, value / capacity)}%`;
  return s("svg.meter", { "aria-hidden": "true" },
    s("rect.track", { width: "100%", height: "100%" }),
    s("rect.used", { width: share(load), height: "100%" }),
    target > 0 && target < capacity && s("rect.target", { x: share(target), width: 2, height: "100%" }));
}
