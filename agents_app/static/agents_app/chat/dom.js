// Small helpers for building the page. Strings always go in as text.

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** Writes only a change, because a live region speaks at every write. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Hides or shows a control. The focus would be lost with it, so it goes to `fallback`. */
export function setHidden(node, hidden, fallback) {
  if (hidden && node.contains(document.activeElement)) fallback.focus({ preventScroll: true });
  node.hidden = hidden;
}

/** Makes `nodes` the children of `parent`. Those in place are not moved, and keep focus and selection. */
export function setChildren(parent, nodes) {
  const wanted = new Set(nodes);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const node of nodes) {
    if (node === next) next = next.nextElementSibling;
    else parent.insertBefore(node, next);
  }
}

/** Returns `translate(name, values)`, which looks up the translated strings in <template>s. The last wins. */
export function readStrings(...templates) {
  const entries = templates.flatMap((template) => [...(template?.content.children ?? [])]);
  const strings = new Map(entries.map((p) => [p.dataset.name, p.textContent]));
  return (name, values = {}) => strings.get(name)?.replace(/\{(\w+)\}/g, (all, key) => values[key] ?? all);
}

/** A button that shows an SVG path. The caller gives it its label. */
export function iconButton(className, path, onclick) {
  const [svg, shape] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("class", "ac-glyph"); // The guard against a site's rules goes by class.
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(shape).setAttribute("d", path);
  return element("button", { type: "button", className: `ac-icon ${className}`, onclick }, svg);
}

/** A form with `content` and two buttons, which submit and cancel. Escape cancels too. */
export function smallForm(content, { labels, submit, cancel }) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  const onkeydown = (event) => {
    if (event.key !== "Escape" || event.isComposing) return;
    event.preventDefault(); // Or it would also close a <dialog> around the widget.
    cancel();
  };
  const buttons = [
    element("button", { className: "ac-button ac-confirm" }, labels[0]),
    element("button", { className: "ac-button ac-cancel", type: "button", onclick: cancel }, labels[1]),
  ];
  return element("form", { className: "ac-form", onsubmit, onkeydown }, content, ...buttons);
}
