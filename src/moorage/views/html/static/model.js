// The cluster data from document.py, and the user's search, selection and zoom, which survive a refresh.

const COLOURS = 10;
const view = { cluster: null, nodes: [], search: "", queue: null, node: null, zoom: null, resource: "gpu", ahead: "soonest", limits: {} };
const queueStyles = new Map(); // a queue keeps its colour and tag for as long as the page is open

function loadCluster(cluster) {
  view.cluster = cluster;
  view.nodes = cluster.racks.flatMap((rack) => rack.nodes);
  for (const node of view.nodes) {
    node.pods = node.pods.map(([name, queue, status, gpus, cards, group, end, cpu, memory, devices]) => (
      { name, queue, status, gpus, cards, group, end, cpu, memory, devices }
    ));
    node.holds = node.holds.map(([owner, queue, gpus, start]) => ({ owner, queue, gpus, start }));
    node.devices = node.devices.map(([name, total, taken, free, note, drawn, byPod]) => ({ name, total, taken, free, note, drawn, byPod }));
  }
  cluster.devices = deviceTotals();
  if (cluster.live) sampleQueues(cluster);
  const used = (queue) => queue.resources.gpu?.used?.[0] ?? 0;
  const leaves = cluster.queues.filter((queue) => queue.leaf);
  // The queues that use the most GPUs get the colours that differ most.
  for (const queue of leaves.sort((a, b) => used(b) - used(a))) {
    if (!queueStyles.has(queue.name)) queueStyles.set(queue.name, { colour: `c${queueStyles.size % COLOURS}`, tag: uniqueTag(queue.name) });
  }
  view.zoom ??= view.nodes.length <= 80 ? "large" : view.nodes.length <= 640 ? "medium" : "small";
}

function deviceTotals() {
  const rows = new Map();
  for (const node of view.nodes) {
    for (const { name, total, taken, free, note } of node.devices) {
      if (!rows.has(name)) rows.set(name, { name, total: 0, taken: 0, free: 0, nodes: [], flawed: [] });
      const row = rows.get(name);
      row.total += total;
      row.taken += taken;
      if (!node.unavailable) row.free += free;
      row.nodes.push(node.name);
      if (note) row.flawed.push(node.name);
    }
  }
  return [...rows.values()].sort((a, b) => a.name.localeCompare(b.name));
}

const takenTags = new Set();

// Two characters that name a queue without its colour.
function uniqueTag(name) {
  const words = name.match(/[\p{L}\p{N}]+/gu)?.map((word) => [...word]) ?? [["q"]];
  const first = words[0][0].toUpperCase();
  const digits = name.match(/\d{1,2}$/)?.[0];
  const alphabet = [..."abcdefghijklmnopqrstuvwxyz"];
  const seconds = [...words.slice(1).reverse().map((word) => word[0]), ...words.flat().slice(1), ...alphabet];
  const tags = [
    ...(digits ? [digits.padStart(2, first)] : []),
    ...seconds.filter((second) => /\D/.test(second)).map((second) => first + second),
    ...alphabet.flatMap((one) => alphabet.map((other) => one + other)),
  ];
  const tag = tags.find((each) => !takenTags.has(each)) ?? first;
  takenTags.add(tag);
  return tag;
}

const styleOf = (queue) => queueStyles.get(queue) ?? { colour: "nobody", tag: "" };

// Black or white, whichever reads better on the colour.
function textColourOn(colour) {
  const [red, green, blue] = [1, 3, 5].map((at) => (parseInt(colour.slice(at, at + 2), 16) / 255) ** 2.2);
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue > 0.26 ? "#10151b" : "#ffffff";
}

const filtering = () => view.search !== "" || view.queue !== null;
const mentions = (...texts) => texts.some((text) => text?.toLowerCase().includes(view.search));

// The names of the queues that pass the test, and of all below them. Queues come parents first.
function subtrees(test) {
  const names = new Set();
  let top = Infinity;
  for (const queue of view.cluster.queues) {
    if (queue.depth <= top) top = test(queue) ? queue.depth : Infinity;
    if (top < Infinity) names.add(queue.name);
  }
  return names;
}

const inChosenQueue = (...queues) => view.queue === null || queues.some((queue) => view.chosen.has(queue));
const mentionsQueue = (...queues) => queues.some((queue) => view.named.has(queue) || mentions(queue));

// Sets `matches` on the nodes, pods and holds that pass the search and the chosen queue, and `found` on the
// pods that the search names.
function applyFilters() {
  view.chosen = subtrees((queue) => queue.name === view.queue);
  view.named = subtrees((queue) => mentions(queue.name));
  if (!view.chosen.size) view.queue = null;
  const owners = new Set(view.cluster.calendar.filter((row) => mentions(row.name)).map((row) => row.owner));
  const evictedFor = new Map(view.cluster.plan.filter((row) => row.forQueue).flatMap((row) => row.pods.map((pod) => [pod, row.forQueue])));
  for (const rack of view.cluster.racks) {
    for (const node of rack.nodes) {
      const devices = node.devices.map(({ name }) => name);
      const whole = !view.search || mentions(node.name, node.product, node.unavailable, node.maintenance && "maintenance", ...rack.path, ...devices);
      const passes = (named, ...queues) => inChosenQueue(...queues) && (whole || named || mentionsQueue(...queues));
      for (const pod of node.pods) {
        pod.found = view.search !== "" && mentions(pod.name, pod.group);
        pod.matches = passes(pod.found, pod.queue, evictedFor.get(pod.name));
      }
      for (const hold of node.holds) hold.matches = passes(owners.has(hold.owner), hold.queue);
      node.matches = (whole && view.queue === null) || node.pods.some((pod) => pod.matches) || node.holds.some((hold) => hold.matches);
    }
  }
}

// An eviction belongs to the victim's queue, and to the queue that it is made for.
function passesFilters(row) {
  if ("queue" in row && !inChosenQueue(row.queue, row.forQueue)) return false;
  const lists = [row.pods, row.nodes, row.to];
  return mentions(row.name, row.reason, row.message, row.kind, row.scheduler) || mentionsQueue(row.queue, row.forQueue)
    || lists.some((texts) => texts?.some((text) => mentions(text)));
}

const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const DAY = { month: "short", day: "numeric" };
const FORMS = {
  clock: new Intl.DateTimeFormat("en", CLOCK),
  day: new Intl.DateTimeFormat("en", DAY),
  near: new Intl.DateTimeFormat("en", { ...DAY, ...CLOCK }),
  far: new Intl.DateTimeFormat("en", { ...DAY, year: "numeric" }),
  full: new Intl.DateTimeFormat("en", { ...DAY, ...CLOCK, year: "numeric", second: "2-digit", timeZoneName: "short" }),
};

// Formats a time in the browser's zone, leaving out the date or year where that is obvious.
function timeText(seconds, form) {
  const date = new Date(seconds * 1000);
  if (isNaN(date)) return "the far future";
  const now = new Date(view.cluster.now * 1000);
  form ??= date.toDateString() === now.toDateString() ? "clock" : Math.abs(date - now) < 2e10 ? "near" : "far";
  return FORMS[form].format(date);
}

// Such as "14:00–16:00", or "until 16:00" once it has begun. An end of null is open.
function periodText(start, end) {
  const [from, until] = [start > view.cluster.now && timeText(start), end !== null && timeText(end)];
  return from && until ? `${from}–${until}` : from ? `from ${from}` : until && `until ${until}`;
}

function bytesText(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 6);
  return number(Math.round((10 * bytes) / 1024 ** power) / 10) + ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"][power];
}
