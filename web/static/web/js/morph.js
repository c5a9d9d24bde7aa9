// Updates a live part of the page by changing only what differs. Replacing it would lose the focus, the selection, a
// click in progress, and whatever was typed while the reply was on its way. htmx 2 has no morphing of its own.

export function morphChildren(parent, fresh) {
  let cursor = parent.firstChild;
  for (const wanted of [...fresh.childNodes]) {
    const match = findMatch(cursor, wanted);
    if (!match) {
      parent.insertBefore(wanted, cursor);
      continue;
    }
    removeUntil(cursor, match);
    cursor = match.nextSibling;
    morph(match, wanted);
  }
  removeUntil(cursor, null);
}

// A node with an id can match a later sibling. Any other node matches only at the cursor.
function findMatch(cursor, wanted) {
  for (let node = cursor; node; node = wanted.id ? node.nextSibling : null) {
    if (node.nodeName === wanted.nodeName && node.id === wanted.id) return node;
  }
  return null;
}

function removeUntil(node, end) {
  while (node !== end) {
    const next = node.nextSibling;
    node.remove();
    node = next;
  }
}

function morph(node, wanted) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== wanted.nodeValue) node.nodeValue = wanted.nodeValue;
    return;
  }
  if (node.hasAttribute("data-keep")) return;
  // A section opens when an error appears in it, and may then be closed again.
  if (wanted.hasAttribute("data-invalid") && !node.hasAttribute("data-invalid")) node.open = true;
  // Options are matched by position, so the one that the user picked may stand for something else afterwards.
  const selected = node.nodeName === "SELECT" ? wanted.querySelector("[selected]")?.value : undefined;
  for (const name of new Set([...node.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (belongsToUser(node, name) || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  if (node.type === "radio") node.checked = wanted.hasAttribute("checked");
  if (node.nodeName !== "TEXTAREA") morphChildren(node, wanted);
  if (selected !== undefined && node.value !== selected) node.value = selected;
}

function belongsToUser(node, attribute) {
  return attribute === "open" || (attribute === "value" && node.type === "text");
}
