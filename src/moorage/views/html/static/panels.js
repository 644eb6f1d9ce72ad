// The figures and lists around the map. A button says what it does in `data-action` and `data-value`.

const FIRST_ROWS = { waiting: 10, plan: 5, moved: 5, calendar: 8, warnings: 8, devices: 8, queues: 24, shares: 12, models: 6 };

const action = (name, value = "") => ({ type: "button", "data-action": name, "data-value": value });

// Replaces an element's children only if they differ, and keeps its focus and scroll position.
function replace(area, ...children) {
  const fresh = element("div", ...children);
  if (fresh.innerHTML === area.innerHTML) return;
  const focused = area.contains(document.activeElement) && document.activeElement.dataset;
  const scrolled = area.scrollTop;
  area.replaceChildren(...fresh.childNodes);
  if (scrolled) area.scrollTop = scrolled;
  const same = ({ dataset }) => dataset.action === focused.action && dataset.value === focused.value;
  if (focused) [...area.querySelectorAll("button")].find(same)?.focus({ preventScroll: true });
}

// With no text for `none`, an empty list hides its section.
function drawList(id, rows, none, draw) {
  const limit = view.limits[id] ?? FIRST_ROWS[id];
  const more = rows.length > limit && element("button.more", action("more", id), `Show more (${number(rows.length - limit)} left)`);
  const empty = filtering() && view.cluster[id]?.length ? "Nothing here matches." : none;
  byId(id).parentNode.hidden = !rows.length && !empty;
  replace(byId(id), rows.length ? draw(rows.slice(0, limit)) : element("p.quiet", empty), more);
}

function tag(queue) {
  const colour = colourOf(queue);
  const attributes = { style: `background: ${colour}; color: ${textColourOn(colour)}`, title: printable(queue ?? "no queue") };
  return element("span.tag", attributes, styleOf(queue).tag || "\u00a0");
}

const searchButton = (row) => element("button.name", action("search", row.name), tag(row.queue), element("span", row.name));
const listed = (names) => names.slice(0, 3).join(", ") + (names.length > 3 ? ` and ${number(names.length - 3)} more` : "");
const joined = (...parts) => parts.filter(Boolean).join(" · ");

const headings = (first, ...rest) => element("thead", element("tr", element("th", first), ...rest));

// The pods of a row that the search has found, where the row's own name does not show why it is listed.
function foundPods(row) {
  const found = mentions(row.name) ? [] : row.pods.filter((pod) => mentions(pod));
  return found.length > 0 && element("p.note", element("mark", listed(found)));
}

function drawTotals() {
  const { totals, waiting, plan, warnings, live } = view.cluster;
  const pods = (rows) => rows.reduce((sum, row) => sum + row.pods.length, 0);
  const [starts, evictions, moves] = ["start", "evict", "move"].map((kind) => pods(plan.filter((row) => row.kind === kind)));
  const jobs = new Set(waiting.map((row) => row.name)).size;
  const used = totals.gpus ? `${Math.floor((100 * totals.used) / totals.gpus)}%` : "–";
  const figures = [
    ["GPUs in use", used, joined(`${number(totals.used)} of ${number(totals.gpus)}`, totals.reserved && `${number(totals.reserved)} more reserved`)],
    ["GPUs free", number(totals.free), `${number(totals.scattered)} on partly used nodes`],
    ["Jobs waiting", number(jobs), joined(counted(pods(waiting), "pod"), jobs && `oldest ${waited(waiting[0])}`)],
    [live ? "Pods that would start" : "Pods placed", number(starts), joined(`${number(evictions)} ${live ? "would be " : ""}evicted`, moves && `${number(moves)} moved`)],
    ["Nodes", number(totals.nodes), joined(totals.closedNodes ? `${number(totals.closedNodes)} unavailable` : "all available", warnings.length && counted(warnings.length, "warning"))],
  ];
  replace(byId("totals"), figures.map(([title, value, note]) => element("div", element("dt", title), element("dd", value), element("dd", note))));
}

const waited = (row) => duration(Math.max(view.cluster.now - row.since, 0));

function expected({ start, never, next }) {
  if (start) return [timeText(start), element("p.note", `in ${duration(Math.max(start - view.cluster.now, 0))}`)];
  return never ? element("span.pill.alarm", "never fits") : element("span.quiet", next ? "next" : "unknown");
}

function drawWaiting() {
  const head = headings("Job", element("th", "Why"), element("th.number", "Waited"), element("th.number", "Expected"));
  const size = (row) => (row.pods.length ? counted(row.pods.length, "pod") : "no pods yet");
  const line = (row) =>
    element("tr",
      element("td", searchButton(row), element("p.note", joined(size(row), row.requests, row.scheduler && `scheduler ${row.scheduler}`)), foundPods(row)),
      element("td", element("span.pill", row.reason), element("p.note", row.message)),
      element("td.number", waited(row)),
      element("td.number", expected(row)),
    );
  drawList("waiting", view.cluster.waiting.filter(passesFilters), "Nothing waits.", (rows) =>
    element("table", head, element("tbody", rows.map(line))),
  );
}

// A row that concerns a part of a job names its pods, so that it is not taken for the whole job.
function planLine(row) {
  const starts = row.kind === "start";
  const [count, partial] = [row.pods.length, row.pods.length < row.of];
  const alone = partial && count === 1;
  const size = partial ? `${number(count)} of ${counted(row.of, "pod")}${alone ? ` of ${row.name}` : ` (${listed(row.pods)})`}` : count > 1 && counted(count, "pod");
  const where = `${starts ? "on" : "from"} ${listed(row.nodes)}${row.to.length ? ` to ${listed(row.to)}` : ""}`;
  return element("li",
    element("div.spread", searchButton(alone ? { ...row, name: row.pods[0] } : row), element(starts ? "span.pill" : "span.pill.alarm", row.kind)),
    element("p.note", joined(size, where, row.message)),
    foundPods(row),
  );
}

function drawPlan() {
  drawList("plan", view.cluster.plan.filter(passesFilters), "No change.", (rows) => element("ul", rows.map(planLine)));
}

function drawMoved() {
  const { moved, maxMoves } = view.cluster;
  const line = (row) => element("li", searchButton(row), element("p.note", `to ${listed(row.to)} at ${timeText(row.at)}`));
  replace(byId("moves-left"), maxMoves ? `${number(moved.length)} of ${number(maxMoves)} allowed` : "now turned off");
  drawList("moved", moved.filter(passesFilters), maxMoves && "None.", (rows) => element("ul", rows.map(line)));
}

const deviceCounts = ({ total, taken, free }) => `${number(taken)} of ${number(total)} in use, ${number(free)} free`;

function drawDevices() {
  const line = (row) =>
    element("li",
      element("button.name", action("search", row.name), element("span", row.name)),
      element("p.note", joined(deviceCounts(row), counted(row.nodes.length, "node"), row.flawed.length && `some unusable on ${listed(row.flawed)}`)),
    );
  drawList("devices", view.cluster.devices.filter(passesFilters), null, (rows) => element("ul", rows.map(line)));
}

function drawWarnings() {
  const line = (row) => element("li", element("span.name", row.name), element("p.note", row.message));
  drawList("warnings", view.cluster.warnings.filter(passesFilters), "None.", (rows) => element("ul", rows.map(line)));
}
