// The map. Each rack is a canvas, painted only while it is near the screen.

const ZOOMS = {
  large: { width: 17, height: 24, gap: 2, bar: 3, pitch: 31, label: 68, most: 12 },
  medium: { width: 9, height: 10, gap: 1, bar: 2, pitch: 14, label: 0, most: 16 },
  small: { width: 4, height: 4, gap: 1, bar: 1, pitch: 5, label: 0, most: 32 },
};
const MARGIN = 2; // around a canvas, for the outline of the chosen node

const map = { area: byId("map"), shelves: [], shelfOf: new WeakMap(), visible: new Set(), outline: "" };
const watcher = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      if (!target.isConnected) continue;
      map.visible[isIntersecting ? "add" : "delete"](target);
      if (isIntersecting) paintShelf(map.shelfOf.get(target));
    }
    document.body.dataset.drawn = true;
  },
  { root: map.area, rootMargin: "200px" },
);

const linesOf = (node) => Math.max(Math.ceil(cardCount(node) / CARDS_ACROSS), 1);

// A rack with many nodes is drawn as several shelves of about the same height.
function shelve(rack, zoom) {
  const size = Math.ceil(rack.nodes.length / Math.ceil(rack.nodes.length / zoom.most));
  const shelves = [];
  for (let first = 0; first < rack.nodes.length; first += size) {
    const nodes = rack.nodes.slice(first, first + size);
    let top = MARGIN;
    const tops = nodes.map((node) => (top += linesOf(node) * zoom.pitch) - linesOf(node) * zoom.pitch);
    const width = 2 * MARGIN + zoom.label + CARDS_ACROSS * (zoom.width + zoom.gap) - zoom.gap;
    shelves.push({ path: rack.path, nodes, tops, width, height: top + 1 });
  }
  return shelves;
}

// Canvases are kept while the racks keep their shape, so that a refresh neither flickers nor scrolls.
function drawMap() {
  const earlier = map.shelves;
  map.shelves = view.cluster.racks.flatMap((rack) => shelve(rack, ZOOMS[view.zoom]));
  const outline = JSON.stringify([view.zoom, map.shelves.map(({ path, height }) => [path, height])]);
  const kept = outline === map.outline;
  map.shelves.forEach((shelf, index) => {
    shelf.canvas = kept ? earlier[index].canvas : rackCanvas(shelf);
    map.shelfOf.set(shelf.canvas, shelf);
  });
  if (!kept) {
    const scrolled = map.area.scrollTop;
    const racks = document.createDocumentFragment();
    watcher.disconnect();
    map.visible.clear();
    for (const { canvas } of map.shelves) {
      racks.append(canvas.parentNode);
      watcher.observe(canvas);
    }
    map.area.dataset.zoom = view.zoom;
    map.area.replaceChildren(map.shelves.length ? racks : element("p.quiet", "There are no nodes."));
    map.area.scrollTop = scrolled;
    map.outline = outline;
    if (!map.shelves.length) document.body.dataset.drawn = true;
  }
  for (const canvas of map.visible) paintShelf(map.shelfOf.get(canvas));
}

function rackCanvas({ path, width, height }) {
  const canvas = element("canvas", { width: 0, height: 0, style: `width: ${width}px; height: ${height}px` });
  const title = [element("span", path.at(-1)), element("span.quiet", path.slice(0, -1).join(" / "))];
  element("div.rack", element("h3", { title: printable(path.join(" / ")) }, title, element("span.number")), canvas);
  return canvas;
}

function paintShelf(shelf) {
  const zoom = ZOOMS[view.zoom];
  const pen = penFor(shelf.canvas, shelf.width, shelf.height);
  shelf.nodes.forEach((node, index) => paintNode(pen, node, shelf.tops[index], shelf.width, zoom));
  const sum = (field) => shelf.nodes.reduce((total, node) => total + node[field], 0);
  const taken = sum("gpus") ? `${number(sum("gpus") - sum("free"))}/${sum("gpus")}` : "";
  shelf.canvas.parentNode.querySelector(".number").textContent = taken;
  const chosen = shelf.nodes.findIndex((node) => node.name === view.node);
  if (chosen >= 0) {
    const height = (linesOf(shelf.nodes[chosen]) - 1) * zoom.pitch + zoom.height;
    pen.strokeStyle = themeColour("ink");
    pen.lineWidth = 1.5;
    pen.strokeRect(0.75, shelf.tops[chosen] - 1.25, shelf.width - 1.5, height + 2.5);
  }
}

function paintNode(pen, node, top, width, zoom) {
  const left = MARGIN + zoom.label;
  const length = width - MARGIN - left;
  if (zoom.label) paintName(pen, node, top + zoom.height / 2, zoom.label - 6);
  if (!node.gpus) paintProcessors(pen, node, left, top + zoom.height / 4, length, zoom.height / 2);
  cardsOf(node).forEach((card, index) => {
    const x = left + (index % CARDS_ACROSS) * (zoom.width + zoom.gap);
    paintCard(pen, card, x, top + Math.floor(index / CARDS_ACROSS) * zoom.pitch, zoom);
  });
  if (node.hindrance) {
    pen.fillStyle = themeColour("alarm");
    pen.fillRect(left, top + zoom.height / 2 - 0.75, length, 1.5);
  }
}

// Long names differ at their end, so the start is what goes.
function paintName(pen, node, middle, room) {
  pen.save();
  pen.font = "11px Inter, system-ui, sans-serif";
  pen.textAlign = "left";
  pen.fillStyle = themeColour(node.hindrance ? "alarm" : "quiet");
  pen.globalAlpha = node.lit ? 1 : 0.35;
  let text = printable(node.name).replace(/(?<=\D.*)\.[a-z].*/, "").slice(-24);
  for (let rest = text; rest && pen.measureText(text).width > room; ) text = `…${(rest = rest.slice(1))}`;
  pen.fillText(text, MARGIN + 1, middle);
  pen.restore();
}

// The node under the pointer, with the card if there is one.
function pointedAt({ target, offsetX, offsetY }) {
  const shelf = map.shelfOf.get(target);
  if (!shelf) return null;
  const zoom = ZOOMS[view.zoom];
  const index = Math.max(shelf.tops.findLastIndex((top) => top <= offsetY), 0);
  const column = Math.min(Math.floor((offsetX - MARGIN - zoom.label) / (zoom.width + zoom.gap)), CARDS_ACROSS - 1);
  const line = Math.floor((offsetY - shelf.tops[index]) / zoom.pitch);
  const node = shelf.nodes[index];
  return { node, card: column < 0 ? undefined : cardsOf(node)[line * CARDS_ACROSS + column] };
}

// Up and down go through the nodes that pass the filters; left and right go from rack to rack.
function neighbour(key) {
  const lit = view.nodes.filter((node) => node.lit || node.name === view.node);
  const at = lit.findIndex((node) => node.name === view.node);
  if (key === "Home" || key === "End") return lit.at(key === "Home" ? 0 : -1);
  const step = key === "ArrowUp" || key === "ArrowLeft" ? -1 : 1;
  if (at < 0 || key === "ArrowUp" || key === "ArrowDown") return lit.at(at < 0 ? 0 : (at + step) % lit.length);
  const shelves = map.shelves.map((shelf) => shelf.nodes.filter((node) => node.lit || node === lit[at]));
  const filled = shelves.filter((nodes) => nodes.length);
  const own = filled.findIndex((nodes) => nodes.includes(lit[at]));
  const next = filled.at((own + step) % filled.length);
  return next[Math.min(filled[own].indexOf(lit[at]), next.length - 1)];
}

function reveal(node) {
  map.shelves.find((shelf) => shelf.nodes.includes(node))?.canvas.parentNode.scrollIntoView({ block: "nearest" });
}
