// What a what-if and a tune share: each takes a while, runs once for its link, and says how far to trust it.

import { get } from "./api.js";
import { badge, callouts, fill, h } from "./dom.js";
import { stamp } from "./format.js";
import { go } from "./view.js";

const TRUST = {
  good: ["good", "The model matches this history"],
  rough: ["watch", "A rough estimate"],
  worthless: ["trouble", "Worthless: do not act on these figures"],
};

/** The range that is shown now, as one parameter, so that zooming afterwards keeps the result. */
export const rangeParam = (page) => `${page.fixed().from}~${page.fixed().to}`;

/**
 * `show` takes the link's range and any more of the query, and runs that once. `start` goes to the link of a run.
 * `done` gets each result, or null.
 */
export function runner(page, route, output, done) {
  let query = null, running = null, failed = false;
  function run() {
    running?.abort();
    failed = false;
    done(null);
    fill(output, query && h("p.working", { role: "status" }, "Simulating…"));
    if (!query) return;
    running = new AbortController();
    const signal = AbortSignal.any([running.signal, page.life]);
    get(`${page.path}/${route}`, query, signal).then(done, (error) => {
      if (signal.aborted) return;
      failed = true;
      fill(output, h("p.callout.trouble", { role: "alert" }, error.message, " ", h("button", { onclick: run }, "Try again")));
    });
  }
  function show(range, more) {
    const [from, to] = range?.split("~") ?? [], wanted = range ? { from, to, ...more } : null;
    if (JSON.stringify(wanted) === JSON.stringify(query)) return;
    query = wanted;
    run();
  }
  function start(changes) {
    const before = location.hash;
    go({ ...page.fixed(), ...changes });
    // A second try has the same link, so no hashchange comes to start it.
    if (failed && location.hash === before) run();
  }
  return { show, start };
}

export function verdict(result, more) {
  const range = `${stamp(result.since)} to ${stamp(result.until)}`;
  return [h("div.bar.start", badge(...TRUST[result.trust]), h("span.quiet", `${range}${more}`)), callouts("watch", result.warnings)];
}

export function assumptions(result) {
  return h("details", h("summary", "What the model assumes"), h("ul", result.assumptions.map((line) => h("li", line))));
}
