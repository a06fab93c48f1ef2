// Every page works without this file. It adds live updates and a few comforts.

const REFRESH_EVERY_MS = 2000;

const all = (selector) => [...document.querySelectorAll(selector)];
const selected = () => all("input[name=id]:checked");
const pulse = document.getElementById("pulse");
let reachable = true;

/** Whether a change now would move something that the person is working with. */
function busy() {
  return (
    selected().length > 0 ||
    document.activeElement.matches("input, select") ||
    !getSelection().isCollapsed
  );
}

function showStatus() {
  const status = busy() ? "Paused" : reachable ? "Live" : "Offline";
  if (pulse.textContent !== status) pulse.textContent = pulse.dataset.status = status;
  const count = selected().length;
  for (const button of all("[data-needs-selection]")) button.disabled = !count;
  for (const box of all("[data-select-all]")) {
    box.checked = count === all("input[name=id][type=checkbox]").length;
    box.indeterminate = count > 0 && !box.checked;
  }
}

/** Make `old` like `fresh` in place, which keeps focus, scroll positions and open details. */
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.nodeType !== Node.ELEMENT_NODE) {
    return old.replaceWith(fresh);
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);

  // An element with an id is only ever matched with itself, so no button changes its meaning.
  const idOf = (node) => node.getAttribute?.("id") ?? null;
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    let match = next;
    while (idOf(child) && match && idOf(match) !== idOf(child)) match = match.nextSibling;
    if (!match || idOf(match) !== idOf(child)) {
      old.insertBefore(child, next);
      continue;
    }
    while (next !== match) next = removed(next);
    next = match.nextSibling;
    patch(match, child);
  }
  while (next) next = removed(next);
}

/** Remove a node, and give the one after it. */
function removed(node) {
  const after = node.nextSibling;
  node.remove();
  return after;
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(10_000) });
  reachable = response.ok;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (busy()) return;
  // The login has run out, or the job is gone.
  if (response.redirected || response.status === 404) return location.reload();
  for (const region of all("[data-live]")) {
    const fresh = page.getElementById(region.getAttribute("id"));
    if (fresh) patch(region, fresh);
  }
}

async function keepLive() {
  if (!document.hidden && !busy()) await refresh().catch(() => (reachable = false));
  showStatus();
  setTimeout(keepLive, REFRESH_EVERY_MS);
}

/** A fragment reaches no server and no log, so a link may carry the token in one. */
function logInFromLink(field) {
  const token = location.hash.match(/^#token=(.+)/)?.[1];
  if (!token) return;
  history.replaceState(null, "", location.pathname + location.search);
  field.value = decodeURIComponent(token);
  field.form.submit();
}

if (pulse) {
  if (location.hash.startsWith("#token=")) history.replaceState(null, "", location.pathname);
  document.addEventListener("change", ({ target }) => {
    if (!target.matches("[data-select-all]")) return;
    for (const box of all("input[name=id]")) box.checked = target.checked;
  });
  document.addEventListener("submit", (event) => {
    const question = event.submitter?.dataset.confirm;
    if (question && !confirm(question)) event.preventDefault();
  });
  document.addEventListener("change", showStatus);
  showStatus();
  setTimeout(keepLive, REFRESH_EVERY_MS);
} else {
  all("#token").forEach(logInFromLink);
}
