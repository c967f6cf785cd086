// Builds and updates the DOM. Every name and reason enters the page through here, as a text node and never as markup.

const DOUBLE_CLICK_MS = 500;
const TIME = /(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?Z?)/;
// Each element's listeners, so that `fill` can hand them to the element that it keeps.
const listeners = new WeakMap();

function listen(element, wanted) {
  for (const [type, listener] of listeners.get(element) ?? []) element.removeEventListener(type, listener);
  for (const [type, listener] of wanted) element.addEventListener(type, listener);
  listeners.set(element, wanted);
}

function build(element, classes, parts) {
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const part of parts.flat(Infinity)) {
    if (part == null || part === false) continue;
    if (part.constructor !== Object) element.append(part);
    else for (const [name, value] of Object.entries(part)) {
      if (name.startsWith("on")) listen(element, [...(listeners.get(element) ?? []), [name.slice(2), value]]);
      else if (name === "class") element.classList.add(...String(value || "").split(" ").filter(Boolean));
      else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
    }
  }
  return element;
}

/** h("a.quiet", {href}, "text"): objects are attributes and listeners, and the rest are children. */
export function h(spec, ...parts) {
  const [tag, ...classes] = spec.split(".");
  return build(document.createElement(tag), classes, parts);
}

/** Like `h`, for SVG. */
export function s(spec, ...parts) {
  const [tag, ...classes] = spec.split(".");
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, parts);
}

/**
 * Makes the parent's children like these. The nodes that are there are changed in place, so that a refresh keeps the
 * focus, the selection and a click that is under way. Give `data-key` to what can move among its siblings.
 */
export function fill(parent, ...parts) {
  const focused = parent.contains(document.activeElement) ? document.activeElement : null;
  patchChildren(parent, h("div", parts));
  if (focused && focused !== document.activeElement) {
    // Moving a node drops its focus. If it has gone, Tab goes on from where it was and not from the top of the page.
    if (!focused.isConnected) parent.tabIndex = -1;
    (focused.isConnected ? focused : parent).focus({ preventScroll: true });
  }
  return parent;
}

/** Nodes with the same identity are reused. A link's or button's is its text, so a focused one never turns into another. */
function identity(node) {
  const key = node.dataset?.key ?? (/^(a|button)$/.test(node.localName) ? node.textContent : node.classList?.[0]);
  return `${node.nodeName} ${key}`;
}

function patchChildren(parent, model) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const wanted = [...model.childNodes].map((fresh) => patch(spare.get(identity(fresh))?.shift(), fresh));
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patch(old, fresh) {
  if (!old) return fresh;
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  if (old.open) fresh.open = true;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  listen(old, listeners.get(fresh) ?? []);
  patchChildren(old, fresh);
  return old;
}

/** A sentence whose times do not break across lines, so that each can be read and copied whole. */
export const prose = (text) => text.split(TIME).map((part, index) => (index % 2 ? h("time", part) : part));

export const badge = (kind, text) => h("span.badge", { class: kind }, text);
export const callouts = (level, lines) => lines.map((line) => h("p.callout", { class: level }, prose(line)));
export const section = (title, lines) => lines.length > 0 && [h("h3", title), h("ul", lines.map((line) => h("li", typeof line === "string" ? prose(line) : line)))];

export function table(headings, rows) {
  return h("table", h("thead", h("tr", headings.map((heading) => h("th", heading)))), h("tbody", rows));
}

/** `submit` gets the form's fields. If it throws, the message is shown and the dialog stays. Resolves to success. */
export function ask(title, verb, fields, submit) {
  return new Promise((resolve) => {
    const problem = h("div", { role: "alert" }), confirm = h("button.primary", verb);
    const onsubmit = async (event) => {
      event.preventDefault();
      // `disabled` would take the focus off the button.
      if (confirm.ariaDisabled) return;
      confirm.ariaDisabled = "true";
      fill(problem);
      try {
        // The dialog outlasts a double click, whose second half would otherwise land on what lies beneath it.
        const doubleClick = new Promise((resolve) => setTimeout(resolve, DOUBLE_CLICK_MS));
        await Promise.all([submit(Object.fromEntries(new FormData(form))), doubleClick]);
        dialog.close("done");
      } catch (error) {
        fill(problem, callouts("trouble", [error.message]));
        confirm.ariaDisabled = null;
      }
    };
    const onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "done");
    };
    const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
    const form = h("form", { onsubmit }, h("h2", title), fields, problem, h("div.bar.end", cancel, confirm));
    const dialog = h("dialog", { onclose, "aria-label": title }, form);
    document.body.append(dialog);
    dialog.showModal();
  });
}

export function copyButton(label, text) {
  const onclick = async ({ target }) => {
    try {
      await navigator.clipboard.writeText(text());
      target.textContent = "Copied";
      setTimeout(() => (target.textContent = label), 1500);
    } catch {
      // There is no clipboard on plain HTTP beyond loopback.
      prompt("Copy this:", text());
    }
  };
  return h("button", { type: "button", onclick }, label);
}
