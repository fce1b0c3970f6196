// Changes only what differs in a page, so that the reader keeps their focus, selection and input.

/** The attributes that tell what the reader has done, of which the hub knows nothing. */
const READERS_OWN = ["open", "tabindex"];

/** What makes a node the same one in two versions of a page. @param {Node} node */
function identity(node) {
  if (!(node instanceof Element)) return node.nodeName;
  return `${node.nodeName} ${node.id || node.getAttribute("data-key") || node.getAttribute("href")}`;
}

/** @param {Element} shown @param {Element} fresh */
function copyAttributes(shown, fresh) {
  for (const name of shown.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && !READERS_OWN.includes(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
}

/** @param {Element} shown @param {Element} fresh */
function copyChildren(shown, fresh) {
  /** @type {Map<string, ChildNode[]>} */
  const unclaimed = new Map();
  for (const child of shown.childNodes) {
    const alike = unclaimed.get(identity(child)) ?? [];
    alike.push(child);
    unclaimed.set(identity(child), alike);
  }
  const children = [...fresh.childNodes].map((child) => {
    const same = unclaimed.get(identity(child))?.shift();
    if (same) copy(same, child);
    return same ?? child;
  });
  for (const child of [...unclaimed.values()].flat()) child.remove();
  let next = shown.firstChild;
  for (const child of children) {
    if (child === next) next = child.nextSibling;
    else shown.insertBefore(child, next);
  }
}

/** @param {Node} shown @param {Node} fresh */
function copy(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (!(shown instanceof Element && fresh instanceof Element)) {
    shown.nodeValue = fresh.nodeValue;
  } else if (!shown.hasAttribute("data-keep")) {
    copyAttributes(shown, fresh);
    copyChildren(shown, fresh);
  }
}

/** Notes the keyboard's place, and returns a way back to it. A row that moves loses the focus. */
function markFocus() {
  const focused = document.activeElement;
  if (!(focused instanceof HTMLElement) || focused === document.body) return () => {};
  const before = focused.getBoundingClientRect();
  const wasInView = before.bottom > 0 && before.top < innerHeight;
  const outwards = [focused];
  for (let outer = focused.parentElement; outer; outer = outer.parentElement) outwards.push(outer);
  return () => {
    // If it is gone, Tab goes on from what was around it, and not from the top of the page.
    const place = outwards.find((element) => element.isConnected) ?? focused;
    if (place !== focused) place.tabIndex = -1;
    place.focus({ preventScroll: true });
    const { top, left } = focused.getBoundingClientRect();
    if (wasInView && place === focused && (top !== before.top || left !== before.left)) {
      focused.scrollIntoView({ block: "nearest", inline: "nearest" });
    }
  };
}

/** Makes what is shown equal to its fresh version. @param {Element} shown @param {Element} fresh */
export function update(shown, fresh) {
  const restoreFocus = markFocus();
  copy(shown, fresh);
  restoreFocus();
}
