// Says in the header who is signed in.

import { get, isSignedIn, signOut } from "./api.js";
import { fill, h } from "./dom.js";

const SHARED = { admin: "Administrator", reader: "Read-only" };
const element = document.getElementById("session");
let user = null;

/** The user of the cluster who is signed in. A shared token has none. */
export const clusterUser = () => user;

/** Asks what this process offers, and with `workload` whether the caller may override it. */
export async function readService(query, signal) {
  try {
    return show(await get("service", query, signal));
  } catch (error) {
    if (error.status) show({});
    throw error;
  }
}

function show(service) {
  user = service.user ?? null;
  const name = user ?? SHARED[service.caller];
  // A token that does not work can be dropped too.
  fill(element, name && h("span", { title: `Signed in as ${name}` }, name), isSignedIn() && h("button", { onclick: signOut }, "Sign out"));
  return service;
}
