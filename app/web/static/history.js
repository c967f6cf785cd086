// The Events tab of a workload's or pool's page.

import { get, isRefusal } from "./api.js";
import { callouts, fill, h, prose } from "./dom.js";
import { exact, iso, stamp } from "./format.js";
import { link } from "./view.js";

const PAGE = 30;
const MAIN = [
  "Configured", "Removed", "Faulted", "Adopted", "ScaleDecided", "PhaseChanged", "HoldChanged", "ScrapesChanged",
  "RequestsRefused", "Overridden", "OverrideEnded", "MinimumChanged", "Drifted", "GaugeJudged", "SignalChanged",
  "PoolConfigured", "PoolResized", "FunctionConfigured", "FunctionRemoved", "ClaimEnded", "PodTroubled", "StartedDirectly",
  "HpaFound", "HpaScaled", "HpaHeld", "KedaChanged",
];
const isTrouble = ({ type, data }) =>
  ["Faulted", "RequestsRefused", "Drifted"].includes(type) || ["failed", "timed_out"].includes(data.outcome) ||
  data.reason === "TimedOut" || ["silent", "fallback"].includes(data.health) || Boolean(data.problem || data.error);

/** The events of the range, from the chosen moment backwards. */
export function historyPanel(page) {
  const element = h("div");

  async function show(params, frame, signal) {
    if (element.hidden) return;
    const all = params.has("all"), about = page.about(params), end = page.fixed().to;
    // `upto` keeps the list still while its own events are picked.
    const at = [params.get("upto"), params.get("at")].find((time) => Date.parse(time) / 1000 >= frame.start && Date.parse(time) <= Date.parse(end));
    const query = { from: iso(frame.start), to: at ?? end, type: all ? null : [...MAIN, ...(about.pod ? ["PodMoved"] : [])], limit: PAGE, ...about };
    // A page of older events belongs to the moment that it was asked for.
    const [owner, before] = (params.get("older") ?? "").split("~");
    const paged = owner === query.to;
    let answer;
    try {
      answer = await get(`${page.path}/history`, { ...query, before: paged ? before : null }, signal);
    } catch (error) {
      if (!isRefusal(error)) throw error;
      return fill(element, callouts("note", [error.message]));
    }
    const here = (changes) => link({ ...page.fixed(), ...changes });
    const rows = answer.events.map((event) =>
      h("li", { "data-key": event.version, class: isTrouble(event) ? "trouble" : /^(ScaleDecided|HpaScaled|PoolResized)$/.test(event.type) && "strong" },
        { "aria-current": iso(event.at) === params.get("at") && "true" },
        h("a", { href: here({ at: iso(event.at), upto: query.to }), title: "Explain this moment" }, h("time", exact(event.at))), h("span", prose(event.text))));
    const whose = Object.values(about).filter(Boolean).map((name) => ` of ${name}`).join("");
    fill(element,
      h("div.bar",
        h("span.quiet", `${all ? "All" : "The main"} events${whose} ${query.to === end ? "in this range" : `up to ${stamp(Date.parse(at) / 1000)}`}, newest first`),
        h("a", { "data-key": "all", href: link({ all: all ? null : "1", older: null }) }, all ? "Show the main ones" : "Show all")),
      rows.length ? h("ol.events", rows) : h("p.quiet", "None."),
      answer.dropped && callouts("note", [answer.dropped]),
      h("div.bar.end",
        paged && h("a.button", { href: link({ older: null }) }, "Newest"),
        answer.next && h("a.button", { href: here({ older: `${query.to}~${answer.next}` }) }, "Older")));
  }

  return { title: "Events", element, show };
}
