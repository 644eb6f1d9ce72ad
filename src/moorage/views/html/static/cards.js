// Lays a node's pods out on its cards, and paints them. Each status has a shape, so none needs colour.

const MAX_CARDS = 32; // beyond it, one drawn card stands for several
const CARDS_ACROSS = 8;
const STATUS_ORDER = ["placed", "leaving", "new", "reserved"];

const drawnDevices = (node) => node.devices.filter((devices) => devices.drawn);
const cardCount = (node) => drawnDevices(node).reduce((sum, { total }) => sum + Math.min(total, MAX_CARDS), Math.min(node.gpus, MAX_CARDS));

// Each card is {slices: [{pod, part}], hold, evicted, device}. The GPUs come first, then any MIG instances.
function cardsOf(node) {
  if (node.cards) return node.cards;
  const present = node.pods.filter((pod) => pod.status !== "evicted");
  present.sort((a, b) => STATUS_ORDER.indexOf(a.status) - STATUS_ORDER.indexOf(b.status));
  const others = drawnDevices(node).flatMap(({ name, total, byPod }) => {
    const cards = Array.from({ length: Math.min(total, MAX_CARDS) }, () => ({ slices: [], device: name }));
    fillInOrder(cards, total, present.map((pod) => [pod, byPod[pod.name] ?? 0]));
    return cards;
  });
  if (!node.gpus && others.length) others[0].evicted = node.pods.find((pod) => pod.status === "evicted");
  return (node.cards = [...gpuCards(node, present), ...others]);
}

// Kubernetes does not say which whole devices a pod has, so they are drawn in order.
function fillInOrder(cards, total, amounts) {
  let position = 0;
  for (const [pod, amount] of amounts.filter(([, each]) => each > 0)) {
    const end = position + (amount * cards.length) / total;
    for (let index = Math.floor(position); index < Math.min(end - 1e-6, cards.length); index++) {
      cards[index].slices.push({ pod, part: Math.min(end, index + 1) - Math.max(position, index) });
    }
    position = cards.length === total && amount >= 1 ? Math.ceil(end) : end;
  }
}

// Shared cards are drawn from the far end.
function gpuCards(node, present) {
  const count = Math.min(node.gpus, MAX_CARDS);
  if (!count) return [];
  const cards = Array.from({ length: count }, () => ({ slices: [] }));
  const drawn = (gpus) => (gpus * count) / node.gpus;
  const shared = new Map();
  for (const pod of present.filter((each) => each.gpus > 0)) {
    for (const name of pod.cards) {
      if (!shared.has(name)) shared.set(name, cards[count - 1 - shared.size]);
      shared.get(name)?.slices.push({ pod, part: pod.gpus / pod.cards.length });
    }
  }
  const unshared = present.filter((pod) => !pod.cards.length).sort((a, b) => (a.gpus < 1) - (b.gpus < 1));
  fillInOrder(cards, node.gpus, unshared.map((pod) => [pod, pod.gpus]));
  markEvictions(node, cards, shared, drawn);
  const unheld = [...cards.filter((card) => !card.slices.length), ...cards.filter((card) => card.slices.length)];
  for (const hold of node.holds) {
    for (const card of unheld.splice(0, Math.ceil(drawn(hold.gpus)))) card.hold = hold;
  }
  return cards;
}

function markEvictions(node, cards, shared, drawn) {
  const freed = cards.filter((card) => card.slices.every(({ pod }) => pod.status !== "placed"));
  for (const pod of node.pods.filter((each) => each.status === "evicted")) {
    const own = pod.cards.map((name) => shared.get(name)).filter(Boolean);
    for (const card of own.length ? own : freed.splice(0, Math.ceil(drawn(pod.gpus)))) card.evicted = pod;
  }
}

const colourOf = (queue) => themeColour(styleOf(queue).colour);
const DIMMED = 0.14;

function paintSlice(context, pod, x, y, width, height) {
  const colour = colourOf(pod.queue);
  context.globalAlpha = !pod.matches ? DIMMED : pod.status === "leaving" ? 0.5 : 1;
  context.fillStyle = colour;
  context.fillRect(x, y, width, height);
  if (pod.status === "reserved") paintHatch(context, x, y, width, height);
  if (width >= 16 || pod.status === "new") context.fillStyle = textColourOn(colour);
  const tall = height >= 20;
  if (pod.status === "new") paintPlus(context, x + width / 2, y + (tall ? 7 : height / 2), Math.min(width, height));
  if (width >= 16 && pod.status !== "reserved" && (tall || (height >= 10 && pod.status !== "new"))) {
    context.fillText(styleOf(pod.queue).tag, x + width / 2, y + (tall ? height - 7 : height / 2 + 0.5), width - 2);
  }
  context.globalAlpha = 1;
}

function paintHatch(context, x, y, width, height) {
  const edge = width > 4 ? 1 : 0;
  context.save();
  context.beginPath();
  context.rect(x + edge, y + edge, width - 2 * edge, height - 2 * edge);
  context.clip();
  context.beginPath();
  const step = width > 8 ? 6 : 4;
  for (let at = -height; at < width; at += step) {
    context.moveTo(x + at, y + height);
    context.lineTo(x + at + height, y);
  }
  context.strokeStyle = themeColour("paper");
  context.lineWidth = step / 2.4;
  context.stroke();
  context.restore();
}

function paintPlus(context, x, y, room) {
  const [arm, stroke] = room >= 11 ? [3.5, 1.5] : room >= 7 ? [2.5, 1] : [1, 2];
  context.fillRect(x - arm, y - stroke / 2, 2 * arm, stroke);
  context.fillRect(x - stroke / 2, y - arm, stroke, 2 * arm);
}

function paintCorner(context, pod, right, top, width) {
  const side = Math.min(Math.max(width * 0.42, 3), 8);
  context.globalAlpha = pod.matches ? 1 : DIMMED;
  context.fillStyle = themeColour("ink");
  context.beginPath();
  context.moveTo(right - side, top);
  context.lineTo(right, top);
  context.lineTo(right, top + side);
  context.fill();
  context.globalAlpha = 1;
}

// Slices fill the card from the bottom. A hold is a bar below it, since the card may run a backfilled pod.
function paintCard(context, card, x, y, { width, height, bar }) {
  context.save();
  if (card.device) {
    context.beginPath();
    context.roundRect(x, y, width, height, width / 2.5);
    context.clip();
  }
  context.fillStyle = themeColour("empty");
  context.fillRect(x, y, width, height);
  let bottom = y + height;
  for (const { pod, part } of card.slices) {
    const top = Math.max(bottom - part * height, y);
    const gap = top > y + 0.5 && bottom - top > 3 ? 1 : 0;
    paintSlice(context, pod, x, top + gap, width, bottom - top - gap);
    bottom = top;
  }
  context.restore();
  const gone = card.evicted ?? card.slices.find(({ pod }) => pod.status === "leaving")?.pod;
  if (gone) paintCorner(context, gone, x + width, y, width);
  if (card.hold) {
    context.globalAlpha = card.hold.matches ? 1 : DIMMED;
    context.fillStyle = context.strokeStyle = colourOf(card.hold.queue);
    context.fillRect(x, y + height + (bar > 1 ? 1 : 0), width, bar);
    context.lineWidth = 1;
    if (!card.slices.length) context.strokeRect(x + 0.5, y + 0.5, width - 1, height - 1);
    context.globalAlpha = 1;
  }
}

// A node with no GPUs shows its CPU instead, as one bar.
function paintCpuBar(context, node, x, y, width, height) {
  context.fillStyle = themeColour("empty");
  context.fillRect(x, y, width, height);
  let left = 0;
  for (const pod of node.pods.filter((each) => each.status !== "evicted")) {
    const length = Math.min((pod.cpu / (node.allocatable[0] || 1)) * width, width - left);
    if (length > 0) paintSlice(context, pod, x + left, y, length > 3 ? length - 1 : length, height);
    left += length;
  }
  const evicted = node.pods.find((pod) => pod.status === "evicted");
  if (evicted) paintCorner(context, evicted, x + width, y, height);
}

function contextFor(canvas, width, height) {
  const density = window.devicePixelRatio;
  canvas.width = Math.round(width * density);
  canvas.height = Math.round(height * density);
  // willReadFrequently stops the browser from making a compositor layer for each of hundreds of racks.
  const context = canvas.getContext("2d", { willReadFrequently: true });
  context.scale(density, density);
  context.textAlign = "center";
  context.textBaseline = "middle";
  context.font = "600 9px Inter, system-ui, sans-serif";
  return context;
}

function legend() {
  const pod = (status) => ({ queue: null, status, matches: true });
  const filled = (status, part = 1) => ({ slices: [{ pod: pod(status), part }] });
  const planned = { new: filled("new"), "evicted from": { slices: [], evicted: pod("evicted") } };
  const samples = {
    free: { slices: [] },
    "in use": filled("placed"),
    shared: filled("placed", 0.5),
    ...(view.cluster.live ? { leaving: filled("leaving") } : planned),
    reserved: filled("reserved"),
    held: { slices: [], hold: pod() },
    ...(view.nodes.some((node) => drawnDevices(node).length) && { "MIG or other device": { ...filled("placed"), device: true } }),
  };
  return Object.entries(samples).map(([title, card]) => {
    const canvas = element("canvas", { style: "width: 12px; height: 17px; margin-top: 2px" });
    paintCard(contextFor(canvas, 12, 17), card, 0, 0, { width: 12, height: 14, bar: 2 });
    return element("span", canvas, title);
  });
}
