// The entry point. It shows the page that the address names.

import { fleetPage } from "./fleet.js";
import { poolPage } from "./pool.js";
import { reportPage } from "./report.js";
import { current } from "./view.js";
import { workloadPage } from "./workload.js";

const root = document.querySelector("main");
let page = null;

// A page is built once. It returns a function that shows each view of it, until that view's signal says to stop.
function route() {
  const { path, params } = current();
  page?.view.abort();
  if (page?.path !== path) {
    page?.life.abort();
    const life = new AbortController();
    const kind = /^(workloads|pools)\/[^/]+\/[^/]+$/.exec(path)?.[1];
    const open = { workloads: workloadPage, pools: poolPage }[kind] ?? (path === "report" ? reportPage : fleetPage);
    root.replaceChildren();
    page = { path, life, show: open(root, path, life.signal) };
    scrollTo(0, 0);
  }
  page.view = new AbortController();
  page.show(params, page.view.signal);
}

addEventListener("hashchange", route);
route();
