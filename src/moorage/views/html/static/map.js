// The map. Each rack is a canvas, painted only while it is near the screen.

const ZOOMS = {
  large: { width: 17, height: 24, gap: 2, bar: 3, pitch: 31, label: 68, most: 12 },
  medium: { width: 9, height: 10, gap: 1, bar: 2, pitch: 14, label: 0, most: 16 },
  small: { width: 4, height: 4, gap: 1, bar: 1, pitch: 5, label: 0, most: 32 },
};
const MARGIN = 2; // around a canvas, for the outline of the chosen node

const map = { area: byId("map"), columns: [], columnOf: new WeakMap(), visible: new Set(), outline: "" };
const watcher = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      if (!target.isConnected) continue;
      map.visible[isIntersecting ? "add" : "delete"](target);
      if (isIntersecting) paintColumn(map.columnOf.get(target));
    }
    document.body.dataset.drawn = true;
  },
  { root: map.area, rootMargin: "200px" },
);

const linesOf = (node) => Math.max(Math.ceil(cardCount(node) / CARDS_ACROSS), 1);

// A rack with many nodes is drawn as several columns of about the same height.
function splitRack(rack, zoom) {
  const size = Math.ceil(rack.nodes.length / Math.ceil(rack.nodes.length / zoom.most));
  const columns = [];
  for (let first = 0; first < rack.nodes.length; first += size) {
    const nodes = rack.nodes.slice(first, first + size);
    let top = MARGIN;
    const tops = nodes.map((node) => (top += linesOf(node) * zoom.pitch) - linesOf(node) * zoom.pitch);
    const width = 2 * MARGIN + zoom.label + CARDS_ACROSS * (zoom.width + zoom.gap) - zoom.gap;
    columns.push({ path: rack.path, nodes, tops, width, height: top + 1 });
  }
  return columns;
}

// Canvases are reused while the layout is unchanged, so that a refresh neither flickers nor scrolls.
function drawMap() {
  const earlier = map.columns;
  map.columns = view.cluster.racks.flatMap((rack) => splitRack(rack, ZOOMS[view.zoom]));
  const outline = JSON.stringify([view.zoom, map.columns.map(({ path, height }) => [path, height])]);
  const kept = outline === map.outline;
  map.columns.forEach((column, index) => {
    column.canvas = kept ? earlier[index].canvas : rackCanvas(column);
    map.columnOf.set(column.canvas, column);
  });
  if (!kept) {
    const scrolled = map.area.scrollTop;
    const racks = document.createDocumentFragment();
    watcher.disconnect();
    map.visible.clear();
    for (const { canvas } of map.columns) {
      racks.append(canvas.parentNode);
      watcher.observe(canvas);
    }
    map.area.dataset.zoom = view.zoom;
    map.area.replaceChildren(map.columns.length ? racks : element("p.quiet", "There are no nodes."));
    map.area.scrollTop = scrolled;
    map.outline = outline;
    if (!map.columns.length) document.body.dataset.drawn = true;
  }
  for (const canvas of map.visible) paintColumn(map.columnOf.get(canvas));
}

function rackCanvas({ path, width, height }) {
  const canvas = element("canvas", { width: 0, height: 0, style: `width: ${width}px; height: ${height}px` });
  const title = [element("span", path.at(-1)), element("span.quiet", path.slice(0, -1).join(" / "))];
  element("div.rack", element("h3", { title: printable(path.join(" / ")) }, title, element("span.number")), canvas);
  return canvas;
}

function paintColumn(column) {
  const zoom = ZOOMS[view.zoom];
  const context = contextFor(column.canvas, column.width, column.height);
  column.nodes.forEach((node, index) => paintNode(context, node, column.tops[index], column.width, zoom));
  const sum = (field) => column.nodes.reduce((total, node) => total + node[field], 0);
  const taken = sum("gpus") ? `${number(sum("gpus") - sum("free"))}/${sum("gpus")}` : "";
  column.canvas.parentNode.querySelector(".number").textContent = taken;
  context.lineWidth = 1.5;
  column.nodes.forEach((node, index) => {
    // A pod with no GPU has no card to stand out on, so its node is outlined too.
    const outline = node.name === view.node ? "ink" : node.pods.some((pod) => pod.found && pod.matches) && "accent";
    if (!outline) return;
    context.strokeStyle = themeColour(outline);
    context.strokeRect(0.75, column.tops[index] - 1.25, column.width - 1.5, (linesOf(node) - 1) * zoom.pitch + zoom.height + 2.5);
  });
}

function paintNode(context, node, top, width, zoom) {
  const left = MARGIN + zoom.label;
  const length = width - MARGIN - left;
  if (zoom.label) paintName(context, node, top + zoom.height / 2, zoom.label - 6);
  if (!cardCount(node)) paintCpuBar(context, node, left, top + zoom.height / 4, length, zoom.height / 2);
  cardsOf(node).forEach((card, index) => {
    const x = left + (index % CARDS_ACROSS) * (zoom.width + zoom.gap);
    paintCard(context, card, x, top + Math.floor(index / CARDS_ACROSS) * zoom.pitch, zoom);
  });
  context.fillStyle = themeColour("alarm");
  const strike = (from, size) => context.fillRect(left + from, top + zoom.height / 2 - 0.75, size, 1.5);
  if (node.unavailable) strike(0, length);
  else if (node.maintenance) for (let from = 0; from < length - 2; from += 6) strike(from, 2);
}

// Long names differ at their end, so the start is cut.
function paintName(context, node, middle, room) {
  context.save();
  context.font = "11px Inter, system-ui, sans-serif";
  context.textAlign = "left";
  context.fillStyle = themeColour(node.unavailable ? "alarm" : "quiet");
  context.globalAlpha = node.matches ? 1 : 0.35;
  let text = printable(node.name).replace(/(?<=\D.*)\.[a-z].*/, "").slice(-24);
  for (let rest = text; rest && context.measureText(text).width > room; ) text = `…${(rest = rest.slice(1))}`;
  context.fillText(text, MARGIN + 1, middle);
  context.restore();
}

// The node under the pointer, with the card if there is one.
function pointedAt({ clientX, clientY }) {
  const column = map.columnOf.get(document.elementFromPoint(clientX, clientY));
  if (!column) return null;
  const box = column.canvas.getBoundingClientRect();
  const [offsetX, offsetY] = [clientX - box.left, clientY - box.top];
  const zoom = ZOOMS[view.zoom];
  const index = Math.max(column.tops.findLastIndex((top) => top <= offsetY), 0);
  const across = Math.min(Math.floor((offsetX - MARGIN - zoom.label) / (zoom.width + zoom.gap)), CARDS_ACROSS - 1);
  const line = Math.floor((offsetY - column.tops[index]) / zoom.pitch);
  const node = column.nodes[index];
  return { node, card: across < 0 ? undefined : cardsOf(node)[line * CARDS_ACROSS + across] };
}

// Up and down go through the nodes that pass the filters; left and right go from rack to rack.
function neighbour(key) {
  const matches = view.nodes.filter((node) => node.matches || node.name === view.node);
  const at = matches.findIndex((node) => node.name === view.node);
  if (key === "Home" || key === "End") return matches.at(key === "Home" ? 0 : -1);
  const step = key === "ArrowUp" || key === "ArrowLeft" ? -1 : 1;
  if (at < 0 || key === "ArrowUp" || key === "ArrowDown") return matches.at(at < 0 ? 0 : (at + step) % matches.length);
  const columns = map.columns.map((column) => column.nodes.filter((node) => node.matches || node === matches[at]));
  const filled = columns.filter((nodes) => nodes.length);
  const own = filled.findIndex((nodes) => nodes.includes(matches[at]));
  const next = filled.at((own + step) % filled.length);
  return next[Math.min(filled[own].indexOf(matches[at]), next.length - 1)];
}

const rackOf = (node) => map.columns.find((column) => column.nodes.includes(node))?.canvas.parentNode;
const reveal = (node) => rackOf(node)?.scrollIntoView({ block: "nearest" });

// Scrolls only the map, so that the list that the reader has clicked in stays where it is.
function scrollMapTo(node) {
  const [rack, { scrollTop, clientHeight }] = [rackOf(node), map.area];
  if (rack && (rack.offsetTop < scrollTop || rack.offsetTop + rack.offsetHeight > scrollTop + clientHeight)) map.area.scrollTop = rack.offsetTop;
}
