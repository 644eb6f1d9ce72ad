// Puts the cluster page together: drawing, the reader's actions, and the live refresh.

const POLL_MILLISECONDS = 1000;
const SLOW_MILLISECONDS = 4000;
const TIMEOUT_MILLISECONDS = 30000;
let state = pageData;
let pointer = null; // the last mouse event over the map

function draw() {
  if (!view.cluster) return;
  applyFilters();
  byId("cluster").hidden = false;
  byId("zoom").value = view.zoom;
  byId("legend").replaceChildren(...legend());
  replace(byId("moment"), joined(timeText(view.cluster.now, "full"), state.source && `cluster ${state.source}`));
  const matches = view.nodes.filter((node) => node.matches).length;
  replace(byId("found"), filtering() && `${number(matches)} of ${number(view.nodes.length)} match`);
  const lists = [drawQueues, drawWaiting, drawPlan, drawMoved, drawCalendar, drawShares, drawModels, drawDevices, drawWarnings];
  for (const part of [drawTotals, drawMap, drawDetails, ...lists, drawTip]) part();
}

function change(changes) {
  Object.assign(view, changes);
  draw();
}

function searchFor(text) {
  if (byId("search").value !== text) byId("search").value = text;
  change({ search: text.trim().toLowerCase() });
  if (view.search) scrollMapTo(view.nodes.find((node) => node.matches));
}

function choose(node) {
  if (!node) return;
  change({ node: node.name });
  reveal(node);
}

const ACTIONS = {
  search: (name) => searchFor(byId("search").value === name ? "" : name),
  queue: (name) => change({ queue: view.queue === name ? null : name }),
  more: (id) => change({ limits: { ...view.limits, [id]: 4 * (view.limits[id] ?? FIRST_ROWS[id]) } }),
  close: () => {
    change({ node: null });
    map.area.focus({ preventScroll: true });
  },
};

// Also called when the map changes or scrolls under a pointer that stands still.
function drawTip() {
  const tip = byId("tip");
  const pointed = pointer && pointedAt(pointer);
  tip.hidden = !pointed;
  if (!pointed) return;
  replace(tip, tipFor(pointed));
  const beside = (at, size, room) => `${Math.max(at + 14 + size < room ? at + 14 : at - 14 - size, 0)}px`;
  tip.style.left = tip.style.top = 0; // measure the tip where the window's edge cannot wrap it
  tip.style.left = beside(pointer.clientX, tip.offsetWidth, innerWidth);
  tip.style.top = beside(pointer.clientY, tip.offsetHeight, innerHeight);
}

function point(event) {
  pointer = event;
  drawTip();
}

function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || !view.cluster) return;
  if (key === "/" && target !== byId("search")) byId("search").select();
  else if (key === "Enter" && target === byId("search")) choose(neighbour("ArrowDown"));
  else if (target === map.area && /^(Arrow.*|Home|End)$/.test(key)) choose(neighbour(key));
  else if (key === "Escape") {
    Object.assign(view, { node: null, queue: null });
    searchFor("");
  } else return;
  event.preventDefault();
}

function listen() {
  document.addEventListener("click", ({ target }) => {
    const button = target.closest("[data-action]");
    if (button) ACTIONS[button.dataset.action](button.dataset.value);
  });
  document.addEventListener("keydown", onKey);
  byId("search").addEventListener("input", ({ target }) => searchFor(target.value));
  for (const id of ["zoom", "resource", "ahead"]) byId(id).addEventListener("change", ({ target }) => change({ [id]: target.value }));
  map.area.addEventListener("click", (event) => choose(pointedAt(event)?.node));
  map.area.addEventListener("mousemove", point);
  map.area.addEventListener("mouseleave", () => point(null));
  addEventListener("scroll", drawTip, { capture: true });
  addEventListener("resize", draw); // zooming changes the density of pixels
}

function showStatus(failure) {
  const shown = view.cluster && `What you see is from ${timeText(view.cluster.now, "full")}.`;
  const banner = byId("banner");
  const heading = failure ? "Not live" : view.cluster ? "Live" : "Connecting";
  replace(byId("heading"), heading);
  document.title = `Moorage · ${heading}`;
  banner.hidden = Boolean(view.cluster && !failure);
  banner.className = failure ? "banner" : "banner calm";
  byId("cluster").classList.toggle("stale", Boolean(failure));
  replace(banner, failure ? [element("strong", failure), " ", shown] : `Reading the cluster at ${state.source} …`);
}

function readingFailure() {
  if (state.error) return `The cluster cannot be read: ${state.error}.`;
  return state.overdue && `Waiting for a new reading of the cluster at ${state.source}.`;
}

async function refresh() {
  const silent = () => showStatus("moorage ui does not answer. Is it still running?");
  const slow = setTimeout(silent, SLOW_MILLISECONDS);
  let fresh;
  try {
    const answer = await fetch(`state?after=${state.serial}`, { signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS) });
    if (!answer.ok) return silent();
    fresh = answer.status === 200 && (await answer.json());
  } catch {
    return silent();
  } finally {
    clearTimeout(slow);
  }
  if (fresh) {
    state = fresh;
    if (state.cluster) loadCluster(state.cluster);
    draw();
  }
  showStatus(readingFailure());
}

// A hidden tab sends no requests, so the server stops reading the cluster.
async function poll() {
  try {
    if (!document.hidden) await refresh();
  } catch (error) {
    showStatus(`The page cannot be drawn: ${error.message} (a bug).`);
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

if (state.cluster) loadCluster(state.cluster);
listen();
followTheme(draw);
if ("serial" in state) {
  showStatus(readingFailure());
  poll();
}
