// Lays a node's pods out on its cards, and paints them. Each state has a shape, so none rests on colour.

const MOST_CARDS = 32; // beyond it, one drawn card stands for several
const CARDS_ACROSS = 8;
const STAY_ORDER = ["placed", "leaving", "new", "reserved"];

const cardCount = (node) => Math.min(node.gpus, MOST_CARDS);

// Each card is {slices: [{pod, part}], hold, evicted}. Kubernetes does not say which whole cards a pod has,
// so they are drawn in order, and shared ones from the far end.
function cardsOf(node) {
  if (node.cards) return node.cards;
  const count = cardCount(node);
  const cards = Array.from({ length: count }, () => ({ slices: [] }));
  const drawn = (gpus) => (gpus * count) / node.gpus;
  const present = node.pods.filter((pod) => pod.stay !== "evicted" && pod.gpus > 0);
  present.sort((a, b) => STAY_ORDER.indexOf(a.stay) - STAY_ORDER.indexOf(b.stay));
  const shared = new Map();
  let position = 0;
  for (const pod of present) {
    for (const name of pod.cards) {
      if (!shared.has(name)) shared.set(name, cards[count - 1 - shared.size]);
      shared.get(name)?.slices.push({ pod, part: pod.gpus / pod.cards.length });
    }
    if (pod.cards.length) continue;
    const end = position + drawn(pod.gpus);
    for (let index = Math.floor(position); index < Math.min(end - 1e-6, count); index++) {
      cards[index].slices.push({ pod, part: Math.min(end, index + 1) - Math.max(position, index) });
    }
    position = count === node.gpus ? Math.ceil(end) : end;
  }
  markEvictions(node, cards, shared, drawn);
  const unheld = [...cards.filter((card) => !card.slices.length), ...cards.filter((card) => card.slices.length)];
  for (const hold of node.holds) {
    for (const card of unheld.splice(0, Math.ceil(drawn(hold.gpus)))) card.hold = hold;
  }
  return (node.cards = cards);
}

function markEvictions(node, cards, shared, drawn) {
  const vacated = cards.filter((card) => card.slices.every(({ pod }) => pod.stay !== "placed"));
  for (const pod of node.pods.filter((each) => each.stay === "evicted")) {
    const own = pod.cards.map((name) => shared.get(name)).filter(Boolean);
    for (const card of own.length ? own : vacated.splice(0, Math.ceil(drawn(pod.gpus)))) card.evicted = pod;
  }
}

const colourOf = (queue) => themeColour(lookOf(queue).colour);
const DIMMED = 0.14;

function paintSlice(pen, pod, x, y, width, height) {
  const colour = colourOf(pod.queue);
  pen.globalAlpha = !pod.lit ? DIMMED : pod.stay === "leaving" ? 0.5 : 1;
  pen.fillStyle = colour;
  pen.fillRect(x, y, width, height);
  if (pod.stay === "reserved") paintHatch(pen, x, y, width, height);
  if (width >= 16 || pod.stay === "new") pen.fillStyle = inkOn(colour);
  const tall = height >= 20;
  if (pod.stay === "new") paintPlus(pen, x + width / 2, y + (tall ? 7 : height / 2), Math.min(width, height));
  if (width >= 16 && pod.stay !== "reserved" && (tall || (height >= 10 && pod.stay !== "new"))) {
    pen.fillText(lookOf(pod.queue).tag, x + width / 2, y + (tall ? height - 7 : height / 2 + 0.5), width - 2);
  }
  pen.globalAlpha = 1;
}

function paintHatch(pen, x, y, width, height) {
  const edge = width > 4 ? 1 : 0;
  pen.save();
  pen.beginPath();
  pen.rect(x + edge, y + edge, width - 2 * edge, height - 2 * edge);
  pen.clip();
  pen.beginPath();
  const step = width > 8 ? 6 : 4;
  for (let at = -height; at < width; at += step) {
    pen.moveTo(x + at, y + height);
    pen.lineTo(x + at + height, y);
  }
  pen.strokeStyle = themeColour("paper");
  pen.lineWidth = step / 2.4;
  pen.stroke();
  pen.restore();
}

function paintPlus(pen, x, y, room) {
  const [arm, stroke] = room >= 11 ? [3.5, 1.5] : room >= 7 ? [2.5, 1] : [1, 2];
  pen.fillRect(x - arm, y - stroke / 2, 2 * arm, stroke);
  pen.fillRect(x - stroke / 2, y - arm, stroke, 2 * arm);
}

function paintCorner(pen, pod, right, top, width) {
  const side = Math.min(Math.max(width * 0.42, 3), 8);
  pen.globalAlpha = pod.lit ? 1 : DIMMED;
  pen.fillStyle = themeColour("ink");
  pen.beginPath();
  pen.moveTo(right - side, top);
  pen.lineTo(right, top);
  pen.lineTo(right, top + side);
  pen.fill();
  pen.globalAlpha = 1;
}

// Slices fill the card from the bottom. A hold is a bar below it, since the card may be lent meanwhile.
function paintCard(pen, card, x, y, { width, height, bar }) {
  pen.fillStyle = themeColour("empty");
  pen.fillRect(x, y, width, height);
  let bottom = y + height;
  for (const { pod, part } of card.slices) {
    const top = Math.max(bottom - part * height, y);
    const gap = top > y + 0.5 && bottom - top > 3 ? 1 : 0;
    paintSlice(pen, pod, x, top + gap, width, bottom - top - gap);
    bottom = top;
  }
  const gone = card.evicted ?? card.slices.find(({ pod }) => pod.stay === "leaving")?.pod;
  if (gone) paintCorner(pen, gone, x + width, y, width);
  if (card.hold) {
    pen.globalAlpha = card.hold.lit ? 1 : DIMMED;
    pen.fillStyle = pen.strokeStyle = colourOf(card.hold.queue);
    pen.fillRect(x, y + height + (bar > 1 ? 1 : 0), width, bar);
    pen.lineWidth = 1;
    if (!card.slices.length) pen.strokeRect(x + 0.5, y + 0.5, width - 1, height - 1);
    pen.globalAlpha = 1;
  }
}

// A node with no GPUs shows its CPU instead, as one bar.
function paintProcessors(pen, node, x, y, width, height) {
  pen.fillStyle = themeColour("empty");
  pen.fillRect(x, y, width, height);
  let left = 0;
  for (const pod of node.pods.filter((each) => each.stay !== "evicted")) {
    const length = Math.min((pod.cpu / (node.room[0] || 1)) * width, width - left);
    if (length > 0) paintSlice(pen, pod, x + left, y, length > 3 ? length - 1 : length, height);
    left += length;
  }
  const evicted = node.pods.find((pod) => pod.stay === "evicted");
  if (evicted) paintCorner(pen, evicted, x + width, y, height);
}

function penFor(canvas, width, height) {
  const density = window.devicePixelRatio;
  canvas.width = Math.round(width * density);
  canvas.height = Math.round(height * density);
  // Asking for this keeps hundreds of racks from each becoming a layer of its own.
  const pen = canvas.getContext("2d", { willReadFrequently: true });
  pen.scale(density, density);
  pen.textAlign = "center";
  pen.textBaseline = "middle";
  pen.font = "600 9px Inter, system-ui, sans-serif";
  return pen;
}

function legend() {
  const pod = (stay) => ({ queue: null, stay, lit: true });
  const filled = (stay, part = 1) => ({ slices: [{ pod: pod(stay), part }] });
  const planned = { new: filled("new"), "evicted from": { slices: [], evicted: pod("evicted") } };
  const samples = {
    free: { slices: [] },
    "in use": filled("placed"),
    shared: filled("placed", 0.5),
    ...(view.cluster.live ? { leaving: filled("leaving") } : planned),
    reserved: filled("reserved"),
    held: { slices: [], hold: pod() },
  };
  return Object.entries(samples).map(([title, card]) => {
    const canvas = element("canvas", { style: "width: 12px; height: 17px; margin-top: 2px" });
    paintCard(penFor(canvas, 12, 17), card, 0, 0, { width: 12, height: 14, bar: 2 });
    return element("span", canvas, title);
  });
}
