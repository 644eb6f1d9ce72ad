// The queues: what each uses now, what it has used against its share, and its quota by GPU model.

const MOST_SAMPLES = 240;
const LONGEST_GAP = 300; // seconds between readings, beyond which the chart's lines break
const samples = []; // {at, afterGap, amounts}: what each queue used and its share, at the live page's readings

const ownValue = (object, key) => (Object.hasOwn(object, key) ? object[key] : undefined);
const amountsOf = (queue, resource = view.resource) => ownValue(queue.resources, resource) ?? {};
const shownQueues = () => view.cluster.queues.filter((queue) => !view.named.size || view.named.has(queue.name));
const indent = (queue) => ({ style: `padding-left: ${14 * Math.min(queue.depth, 6)}px` });
const queueName = (queue) => element("span.name", indent(queue), queue.leaf && tag(queue.name), element("span", queue.name));

function amountText(amount) {
  const written = amount?.[1] ?? "0";
  return isNaN(written) ? written : number(written < 100 ? written : Math.round(written));
}

function bullet(queue, label, scale, { used = 0, share = 0, demand = 0 }) {
  const percent = (amount) => `${Math.min((100 * amount) / (scale || 1), 100)}%`;
  return element("div.bullet", { role: "img", "aria-label": label, style: `color: ${colourOf(queue.name)}` },
    element("i.demand", { style: `width: ${percent(demand)}` }),
    element("i.used", { style: `width: ${percent(used)}` }),
    element("i.share", { style: `left: ${percent(share)}` }),
  );
}

const valuesOf = (amounts) => Object.fromEntries(Object.entries(amounts).map(([column, [value]]) => [column, value]));
const amountsText = (amounts) => Object.entries(amounts).map(([column, [, amount]]) => `${column} ${amount}`).join(", ");

// Demand can dwarf the cluster, so its bar is clipped and does not set the scale.
const scaleOf = (all) => 1.15 * all.reduce((most, { used = 0, share = 0 }) => Math.max(most, used, share), 0);

function drawQueues() {
  const queues = view.cluster.queues;
  const resources = [...new Set(["gpu", view.resource, ...queues.flatMap((queue) => Object.keys({ ...queue.resources, ...queue.hours }).filter((name) => name !== "pods"))])];
  replace(byId("resource"), resources.map((name) => element("option", { value: name }, name)));
  byId("resource").value = view.resource;
  const scale = scaleOf(queues.map((queue) => valuesOf(amountsOf(queue))));
  drawList("queues", shownQueues(), "There are no queues.", (rows) => element("ul", rows.map((queue) => queueLine(queue, scale))));
}

function queueLine(queue, scale) {
  const amounts = amountsOf(queue);
  const title = amountsText(amounts);
  const choice = { "aria-pressed": view.queue === queue.name, ...indent(queue) };
  return element("li.queue", { title },
    element("button.name", action("queue", queue.name), choice, queue.leaf && tag(queue.name), element("span", queue.name)),
    bullet(queue, title || "nothing", scale, valuesOf(amounts)),
    element("span.number", amountText(amounts.used), element("span.quiet", ` / ${amountText(amounts.share)}`)),
    queue.state !== "Open" && element("p.note", queue.state),
    view.queue === queue.name && element("p.note", title),
  );
}

// When there are too many samples, the one between the closest neighbours goes, so the rest stay evenly spread.
function sampleQueues({ now, queues }) {
  const last = samples.at(-1);
  if (last?.at >= now) return;
  const pair = ([resource, { used, share }]) => [resource, [used?.[0] ?? 0, share?.[0] ?? 0]];
  const amounts = new Map(queues.map((queue) => [queue.name, new Map(Object.entries(queue.resources).map(pair))]));
  samples.push({ at: now, afterGap: !last || now - last.at > LONGEST_GAP, amounts });
  if (samples.length <= MOST_SAMPLES) return;
  const spans = samples.slice(2).map((sample, index) => sample.at - samples[index].at);
  const index = 1 + spans.indexOf(Math.min(...spans));
  samples[index + 1].afterGap ||= samples[index].afterGap;
  samples.splice(index, 1);
}

function shareChart(queue) {
  const points = samples.map(({ amounts }) => amounts.get(queue.name)?.get(view.resource) ?? [0, 0]);
  const most = Math.max(...points.flat()) || 1;
  const x = (at) => ((100 * (at - samples[0].at)) / (samples.at(-1).at - samples[0].at)).toFixed(2);
  const y = (amount) => (20 - (19 * amount) / most).toFixed(2);
  let [used, share] = ["", ""];
  samples.forEach(({ at, afterGap }, index) => {
    used += afterGap ? `${index ? "V20Z" : ""}M${x(at)} 20V${y(points[index][0])}` : `H${x(at)}V${y(points[index][0])}`;
    share += afterGap ? `M${x(at)} ${y(points[index][1])}` : `H${x(at)}V${y(points[index][1])}`;
  });
  const chart = { viewBox: "0 0 100 20", preserveAspectRatio: "none", role: "img", "aria-label": "Usage and share since the page was opened" };
  return element("svg.history", chart, element("path.used", { d: `${used}V20Z`, fill: colourOf(queue.name) }), element("path.share", { d: share }));
}

// The hours are the scheduler's record of past usage. The chart is the page's own.
function drawShares() {
  const hoursOf = (queue) => {
    const [used, share] = ownValue(queue.hours, view.resource) ?? [0, 0];
    return { used, share };
  };
  const recorded = view.cluster.queues.some((queue) => ownValue(queue.hours, view.resource));
  const charted = samples.length > 1;
  const scale = scaleOf(view.cluster.queues.map(hoursOf));
  const inBytes = /^(memory|ephemeral-storage|hugepages-.*)$/.test(view.resource);
  const text = (hours) => (inBytes ? bytesText(Math.round(hours)) : number(hours < 100 ? Math.round(10 * hours) / 10 : Math.round(hours)));
  const record = (queue) => {
    const { used, share } = hoursOf(queue);
    const lead = text(Math.abs(used - share));
    return [
      element("td.drawing", bullet(queue, `used ${text(used)}, share ${text(share)}`, scale, { used, share })),
      element("td.number", text(used), element("span.quiet", ` / ${text(share)}`)),
      element("td.number", lead === "0" ? element("span.quiet", "even") : `${lead} ${used > share ? "ahead" : "behind"}`),
    ];
  };
  const line = (queue) => element("tr", element("td", queueName(queue)), charted && element("td.drawing", shareChart(queue)), recorded && record(queue));
  const head = headings("Queue",
    charted && element("th", `${view.resource} since ${timeText(samples[0].at)}`),
    recorded && [element("th", "On record"), element("th.number", `${view.resource} hours`), element("th.number", "Balance")],
  );
  const note = element("p.quiet", recorded ? "Older hours count for less. A queue that is behind goes earlier." : "No past usage is on record, or you may not read it.");
  const queues = recorded || charted ? shownQueues().filter((queue) => inChosenQueue(queue.name)) : [];
  drawList("shares", queues, null, (rows) => [element("table", head, element("tbody", rows.map(line))), note]);
}

function modelRows(model) {
  const queues = shownQueues().filter((queue) => inChosenQueue(queue.name) && ownValue(queue.resources, model.resource));
  const free = model.nodes ? `${number(model.free)} of ${counted(model.gpus, "GPU")} free` : "no node has it";
  const line = (queue) => {
    const amounts = amountsOf(queue, model.resource);
    const scale = Math.max(model.gpus, scaleOf([valuesOf(amounts)]));
    return element("tr",
      element("td", queueName(queue)),
      element("td.drawing", bullet(queue, amountsText(amounts), scale, valuesOf(amounts))),
      [amounts.used, amounts.share].map((amount) => element("td.number", amountText(amount))),
      [amounts.quota, amounts.limit].map((amount) => element("td.number", amount ? amountText(amount) : "–")),
    );
  };
  const title = element("td", { colspan: 6 }, element("button.name", action("search", model.name), element("span", model.name)), element("span.quiet", ` ${free}`));
  return element("tbody", element("tr.model", title), queues.map(line));
}

function drawModels() {
  const head = headings("Queue", element("th"), ["Used", "Share", "Quota", "Limit"].map((title) => element("th.number", title)));
  drawList("models", view.cluster.models, null, (rows) => element("table", head, rows.map(modelRows)));
}
