// The Override button and its dialog, for pinning, pausing and resuming a workload.

import { interactively, get, post } from "./api.js";
import { ask, callouts, fill, h } from "./dom.js";
import { clock, count, stamp } from "./format.js";
import { isCurrent, refreshNow } from "./freshness.js";
import { clusterUser } from "./session.js";

const ACTIONS = { pin: "Pin it at a count", pause: "Pause scaling", resume: "End a pin or pause" };
const LENGTHS = { "1 minute": 60, "5 minutes": 300, "15 minutes": 900, "1 hour": 3600, "4 hours": 14400, "1 day": 86400 };
const USUAL_LENGTH = "15 minutes";

/** The button appears only if an override could be taken. `receipt` shows the last one that was made here. */
export function overrideControls(path) {
  let status = null, warnAgain = null;
  const receipt = h("div", { role: "status" });
  const onstored = (override) => {
    const dismiss = h("button", { "aria-label": "Dismiss", onclick: () => fill(receipt) }, "×");
    fill(receipt, h("div.callout.good.receipt", h("span", describe(override)), dismiss));
    refreshNow();
  };
  const onclick = () => (warnAgain = askForOverride(path, () => status, onstored));
  const button = h("button", { hidden: true, onclick }, "Override…");
  const show = (latest, service) => {
    status = latest;
    // A caller on this machine has shown no token yet, and is asked for one when it is needed.
    button.hidden = !service.takes_overrides || ["hpa", "keda", "shadow"].includes(status.executor) || !(service.may_override || service.caller === "local");
    warnAgain?.();
  };
  return { button, receipt, show, query: { workload: path.replace("workloads/", "") } };
}

function describe({ action, who, why, at, until, replicas }) {
  const what = { pin: `a pin at ${count(replicas ?? 0, "pod")}`, pause: "a pause", resume: "the end of the pin or pause" }[action];
  return `Stored at ${clock(at)} UTC: ${what}${until ? ` until ${stamp(until)} UTC` : ""}, by ${who}: ${why}`;
}

function warning({ action, replicas }, status) {
  // A workload with no port has no mode.
  const stranded = status.mode ? "Requests will wait without waking it, and fail at their queue-timeout." : "No signal or schedule will wake it.";
  if (action === "pin" && replicas !== "" && Number(replicas) === 0) return `A pin at 0 takes it out of service. ${stranded}`;
  if (action !== "pause") return null;
  if (!isCurrent()) return `This page is not current, so it may be at zero. If so, a pause keeps it there. ${stranded}`;
  return status.desired ? null : `It is at zero, and a pause keeps it there. ${stranded} To keep it ${status.mode ? "serving" : "running"}, pin it at 1 or more.`;
}

/** Returns a function that brings the dialog's warning up to date, as the workload may fall asleep while it is open. */
function askForOverride(path, status, onstored) {
  const options = Object.entries(LENGTHS).map(([text, value]) => h("option", { value, selected: text === USUAL_LENGTH }, text));
  const length = h("label", "For", h("select", { name: "seconds" }, options));
  const pods = h("label", "Pods", h("input", { name: "replicas", type: "number", min: 0, required: true, oninput: adjust }));
  const action = h("select", { name: "action", onchange: adjust }, Object.entries(ACTIONS).map(([value, text]) => h("option", { value }, text)));
  const caution = h("div", { role: "alert" });
  function adjust() {
    pods.hidden = pods.control.disabled = action.value !== "pin";
    length.hidden = action.value === "resume";
    fill(caution, callouts("trouble", [warning({ action: action.value, replicas: pods.control.value }, status())].filter(Boolean)));
  }
  const words = (label, name, value) => h("label", label, h("input", { name, value, required: true, maxlength: 500 }));
  const who = clusterUser() ? h("p.quiet.signed", `The log records this as made by ${clusterUser()}.`) : words("Your name", "who", localStorage.who);
  const fields = [h("label", "Action", action), pods, length, caution, words("Reason", "why"), who];
  ask(`Override ${path.replace("workloads/", "")}`, "Apply", fields, sender(path, onstored));
  return adjust;
}

function sender(path, onstored) {
  let unanswered = null;
  return async (fields) => {
    const { action } = fields;
    const why = fields.why.trim();
    const who = fields.who?.trim();
    const key = JSON.stringify(fields);
    if (!why || who === "") throw new Error(`${why ? "Your name" : "The reason"} is blank. The log keeps who made an override, and why.`);
    if (who) localStorage.who = who;
    const stored = await interactively(async (signal) => {
      // The server's clock, since this machine's may be off.
      const { now } = await get("service", {}, signal);
      // A request that got no answer is sent again unchanged, so that the server recognises the repeat.
      const repeat = unanswered?.key === key && unanswered.until > now;
      let until = action === "resume" ? 0 : now + Number(fields.seconds);
      if (repeat) until = unanswered.until;
      return post(`${path}/overrides`, { action, who, why, replicas: Number(fields.replicas ?? 0), until }, signal).catch((error) => {
        if (error.status) throw error;
        unanswered = { key, until };
        throw new Error(`${error.message} The override may have been stored, or may yet be. It is safe to apply it again.`);
      });
    });
    onstored(stored);
  };
}
