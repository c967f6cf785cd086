// The whole view is in the address, so a link shows someone else the same thing, and Back undoes a zoom.

export function current() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/s);
  return { path, params: new URLSearchParams(query) };
}

/** This view's link with those parameters changed. Null drops one. */
export function link(changes, { path, params } = current()) {
  for (const [name, value] of Object.entries(changes)) {
    params.delete(name);
    for (const each of [value ?? []].flat()) params.append(name, each);
  }
  const query = String(params).replaceAll("%3A", ":").replaceAll("%2F", "/").replaceAll("%3D", "=");
  return `#/${path}${query && "?"}${query}`;
}

export const go = (changes) => location.assign(link(changes));
/** For one of many small steps, which Back should undo together. */
export const amend = (changes) => location.replace(link(changes));

export function pageOf(stream) {
  const name = stream.replace(/^pool:/, "").split("/").map(encodeURIComponent).join("/");
  return `#/${stream.startsWith("pool:") ? "pools" : "workloads"}/${name}`;
}
