// Puts the cluster page together: drawing, the reader's actions, and the live refresh.

const POLL_MILLISECONDS = 1000;
const PATIENCE_MILLISECONDS = 30000;
let state = pageData;

function draw() {
  if (!view.cluster) return;
  applyFilters();
  byId("cluster").hidden = false;
  byId("zoom").value = view.zoom;
  byId("legend").replaceChildren(...legend());
  replace(byId("moment"), joined(timeText(view.cluster.now, "full"), state.source));
  const lit = view.nodes.filter((node) => node.lit).length;
  replace(byId("found"), filtering() && `${number(lit)} of ${number(view.nodes.length)} match`);
  for (const part of [drawTotals, drawMap, drawDetails, drawQueues, drawWaiting, drawMoves, drawCalendar, drawWarnings]) {
    part();
  }
}

function change(changes) {
  Object.assign(view, changes);
  draw();
}

function searchFor(text) {
  byId("search").value = text;
  change({ search: text.trim().toLowerCase() });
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

function showTip(event) {
  const tip = byId("tip");
  const pointed = pointedAt(event);
  tip.hidden = !pointed;
  if (!pointed) return;
  replace(tip, tipFor(pointed));
  const beside = (at, size, room) => `${Math.max(at + 14 + size < room ? at + 14 : at - 14 - size, 0)}px`;
  tip.style.left = tip.style.top = 0; // measured where it has room
  tip.style.left = beside(event.clientX, tip.offsetWidth, innerWidth);
  tip.style.top = beside(event.clientY, tip.offsetHeight, innerHeight);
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
  byId("search").addEventListener("input", ({ target }) => change({ search: target.value.trim().toLowerCase() }));
  byId("zoom").addEventListener("change", ({ target }) => change({ zoom: target.value }));
  byId("resource").addEventListener("change", ({ target }) => change({ resource: target.value }));
  map.area.addEventListener("click", (event) => choose(pointedAt(event)?.node));
  map.area.addEventListener("mousemove", showTip);
  map.area.addEventListener("mouseleave", () => (byId("tip").hidden = true));
  addEventListener("resize", draw); // zooming changes the density of pixels
}

function showTrouble(trouble) {
  const shown = view.cluster && `What you see is from ${timeText(view.cluster.now, "full")}.`;
  const banner = byId("banner");
  banner.hidden = Boolean(view.cluster && !trouble);
  banner.className = trouble ? "banner" : "banner calm";
  byId("cluster").classList.toggle("stale", Boolean(trouble));
  replace(banner, trouble ? [element("strong", trouble), " ", shown] : `Reading ${state.source} …`);
}

async function refresh() {
  let trouble;
  try {
    const answer = await fetch(`state?after=${state.serial}`, { signal: AbortSignal.timeout(PATIENCE_MILLISECONDS) });
    if (!answer.ok) throw new Error(answer.statusText);
    if (answer.status === 200) {
      state = await answer.json();
      if (state.cluster) adopt(state.cluster);
      draw();
    }
    trouble = state.error && `The cluster cannot be read: ${state.error}.`;
  } catch (error) {
    trouble = `moorage ui does not answer (${error.message}).`;
  }
  showTrouble(trouble);
}

// A hidden tab asks for nothing, so the cluster is left alone.
async function keepFresh() {
  if (!document.hidden) await refresh();
  setTimeout(keepFresh, POLL_MILLISECONDS);
}

if (state.cluster) adopt(state.cluster);
listen();
followTheme(draw);
if ("serial" in state) keepFresh();
