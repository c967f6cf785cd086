// The front page: every workload and pool, and the latest changes.

import { follow, get } from "./api.js";
import { badge, callouts, fill, h, s, table } from "./dom.js";
import { clock, iso, number, span, stamp } from "./format.js";
import { beginPage, isCurrent, keepFresh } from "./freshness.js";
import { stepPath } from "./rows.js";
import { clusterUser, readService } from "./session.js";
import { utilization } from "./utilization.js";
import { amend, link, pageOf } from "./view.js";

const PAGE = 50, MOST_NEWS = 20;
const FILTERS = { all: "Workloads", attention: "Need attention", running: "Running", asleep: "At zero", removed: "Removed" };
const NEWS = ["ScaleDecided", "HpaScaled", "PoolResized", "RequestsRefused", "Overridden", "Drifted", "Faulted", "Removed"];

export function fleetPage(root, _, life) {
  let shown = null;
  const [tiles, notices, lists] = [h("div.tiles"), h("div"), h("div.stack")];
  const oninput = () => amend({ search: search.value || null, offset: null });
  const search = h("input.search", { type: "search", placeholder: "Find by name  ( / )", "aria-label": "Find by name", oninput });
  const news = h("aside.card", { hidden: true });
  root.append(h("div.bar", tiles, search), notices, h("div.lists", lists, news));
  const focusSearch = (event) => {
    if (event.key !== "/" || event.target.matches("input")) return;
    event.preventDefault();
    search.focus();
  };
  addEventListener("keydown", focusSearch, { signal: life });

  function draw() {
    if (!shown) return;
    const { fleet, pools, query, offset } = shown, total = fleet.counts[query.show];
    let empty = "None.";
    if (query.search) empty = "No name matches.";
    else if (query.show === "all") empty = clusterUser() ? "The log has no workloads in the namespaces that you may list." : "The log has no workloads yet.";
    const cards = [
      (total > 0 || !pools.pools.length) && card("Workloads", "Ready / ordered", fleet.workloads, fleet, pager(offset, total), empty),
      pools.pools.length > 0 && card("Warm pools", "Warm / size", pools.pools, pools),
    ];
    fill(tiles, tilesOf(fleet.counts, pools.counts, query.show));
    fill(notices, callouts("watch", fleet.notices));
    fill(lists, pools.counts.attention ? cards.reverse() : cards);
  }
  beginPage(null, null, draw);

  return (params, signal) => {
    const query = { search: params.get("search"), show: params.get("show") ?? "all" };
    const offset = Number(params.get("offset")) || 0;
    if (document.activeElement !== search) search.value = query.search ?? "";
    const refresh = async (signal) => {
      const [fleet, pools] = await Promise.all([
        get("workloads", { ...query, offset, limit: PAGE }, signal),
        get("pools", { ...query, limit: 1000 }, signal),
        readService({}, signal),
      ]);
      shown = { fleet, pools, query, offset };
      draw();
      if (news.hidden && !fleet.stale) followNews(news, life);
      return fleet;
    };
    keepFresh("fleet", refresh, signal);
  };
}

function followNews(element, life) {
  let latest = [];
  const item = ({ workload, version, at, text }) =>
    h("li", { "data-key": `${workload} ${version}` }, h("time", clock(at)), h("a", { href: pageOf(workload) }, workload), h("p", text));
  const draw = (note) => fill(element, h("h2", "Changes since you opened this"), note && h("p.quiet", note), h("ol.news", latest.map(item)));
  const take = (events) => {
    latest = [...events.toReversed(), ...latest].slice(0, MOST_NEWS);
    draw(!latest.length && "None yet.");
  };
  element.hidden = false;
  draw("Connecting…");
  follow({ type: NEWS }, life, take, () => draw("Not connected, so the latest changes may be missing."));
}

function tilesOf(workloads, pools, shown) {
  const both = (name) => workloads[name] + pools[name];
  const titles = { ...FILTERS, ...(pools.all > 0 && { all: "Workloads and pools" }) };
  const filters = Object.entries(titles).filter(([name]) => name !== "removed" || both(name));
  const figure = (title, text, level) => h("div.tile", { "data-key": title, class: level }, h("b", text), title);
  const pods = (counts) => `${number(counts.ready)} / ${number(counts.desired)}`;
  return [
    filters.map(([name, title]) => {
      const state = { class: name === "attention" && both(name) > 0 && "trouble", "aria-current": name === shown && "true" };
      return h("a.tile", { "data-key": name, href: link({ show: name, offset: null }) }, state, h("b", number(both(name))), title);
    }),
    figure("Callers waiting", number(both("waiting")), both("waiting") > 0 && "trouble"),
    (workloads.all > 0 || !pools.all) && figure("Pods ready / ordered", pods(workloads)),
    pools.all > 0 && figure("Pool pods warm / size", pods(pools)),
  ];
}

function pager(offset, total) {
  if (total <= PAGE && !offset) return null;
  return h("span.bar",
    h("span.quiet", `${number(Math.min(total, offset + 1))}–${number(Math.min(total, offset + PAGE))} of ${number(total)}`),
    offset > 0 && h("a.button", { href: link({ offset: Math.max(0, offset - PAGE) }) }, "Previous"),
    offset + PAGE < total && h("a.button", { href: link({ offset: offset + PAGE }) }, "Next"));
}

function card(title, pods, statuses, log, pages, empty) {
  const rows = statuses.map((status) => row(status, log, pods));
  const headings = ["Name", "Phase", pods, "Load against capacity", "Ordered, last hour", "Attention, and last change"];
  return h("section.card.fleet", { "aria-label": title, "data-key": title },
    h("div.bar", h("h2", title, !isCurrent() && h("span.quiet", ` as of ${stamp(log.known_until)} UTC`)), pages),
    rows.length ? table(headings, rows) : h("p.quiet", empty));
}

function row(status, log, pods) {
  const at = status.last_change_at;
  const when = () => (isCurrent() ? `${span(log.known_until - at)} ago` : stamp(at));
  return h("tr", { "data-key": status.workload, class: status.concerns[0]?.level },
    h("td.name", h("a", { href: pageOf(status.workload) }, status.workload.replace(/^pool:/, ""))),
    h("td.phase", badge(status.phase, status.phase)),
    h("td.figure", { "data-label": pods.toLowerCase() }, status.phase === "Removed" ? "-" : `${number(status.ready)} / ${number(status.desired)}`),
    h("td.usage", status.phase !== "Removed" && utilization(status)),
    h("td.recent", trend(status, log.known_until)),
    h("td.reasons",
      status.concerns.map((concern) => badge(concern.level, concern.text)),
      at != null && h("div.quiet", h("time", { datetime: iso(at), title: `${stamp(at)} UTC` }, when()), status.last_change)));
}

function trend({ trend: steps, unrecorded }, end) {
  const known = { end, unrecorded }, most = Math.max(1, ...steps.map(([, pods]) => pods));
  const x = (at) => Math.round(120 * Math.min(1, 1 - (end - at) / 3600)), y = (pods) => 22 - (20 * pods) / most;
  return s("svg.trend", { width: 120, height: 24, "aria-hidden": "true" },
    s("path.grid", { d: "M0,22.5H120" }), s("path.area", { d: stepPath(steps, known, x, y, true) }), s("path", { d: stepPath(steps, known, x, y) }));
}
