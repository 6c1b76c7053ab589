// Makes one tree of nodes like another, and changes only what differs, so that focus, scrolling and
// what has been typed or chosen all stay.
//
// Children are matched by key, so a control never takes on the meaning of its neighbour. Those
// without a key are matched in order. What has `data-keep` belongs to a script, and is left alone.

const isElement = (node) => node.nodeType === Node.ELEMENT_NODE;
const KEYS = ["id", "data-key", "data-post", "name", "value"];

function keyOf(node) {
  const name = isElement(node) && KEYS.find((each) => node.hasAttribute(each));
  return name ? `${node.nodeName} ${node.getAttribute(name)}` : node.nodeName;
}

/** Return the node that should stand in the page: usually `old`. */
export function patch(old, next) {
  if (old.isEqualNode(next)) return old;
  if (!isElement(old)) return Object.assign(old, { nodeValue: next.nodeValue });
  if (old.matches("[data-keep], dialog[open]")) return old;
  if (old.matches("dialog")) return next;
  if (old.open) next.open = true;
  for (const name of old.getAttributeNames()) {
    if (!next.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (old.matches("select") && old.selectedIndex >= 0) patchOptions(old, next);
  else patchChildren(old, next);
  return old;
}

// The chosen option stays even if it has gone, or the browser would choose another.
function patchOptions(old, next) {
  const { value } = old;
  if (![...next.options].some((each) => each.value === value)) {
    next.append(new Option(`${value} (gone)`, value));
  }
  patchChildren(old, next);
  old.value = value;
}

function patchChildren(old, next) {
  const spare = Map.groupBy(old.childNodes, keyOf);
  const wanted = [...next.childNodes].map((node) => {
    const match = spare.get(keyOf(node))?.shift();
    return match ? patch(match, node) : node;
  });
  const kept = new Set(wanted);
  for (const node of [...old.childNodes]) if (!kept.has(node)) node.remove();
  let at = old.firstChild;
  for (const node of wanted) {
    // An element that moves loses its focus and its scrolling, so move the text around it instead.
    while (isElement(node) && at && !isElement(at)) at = at.nextSibling;
    if (node === at) at = at.nextSibling;
    else old.insertBefore(node, at);
  }
}
