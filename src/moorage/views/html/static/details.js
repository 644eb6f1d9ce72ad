// What is on one node: its details, and the tooltip of a card.

function podLine(pod, node) {
  const others = pod.devices.length ? pod.devices : node.devices.filter(({ byPod }) => byPod[pod.name]).map(({ name, byPod }) => `${byPod[pod.name]} ${name}`);
  const gpus = pod.gpus && `${counted(pod.gpus, "GPU")}${pod.cards.length ? ` (card ${pod.cards.join(", ")})` : ""}`;
  const end = pod.end && pod.status !== "evicted" && `ends ${timeText(pod.end)}`;
  const status = pod.status !== "placed" && element(pod.status === "evicted" ? "span.pill.alarm" : "span.pill", pod.status);
  return [
    element("div.spread", element("span.name", tag(pod.queue), element(pod.found ? "mark" : "span", pod.name.replace(/(.*)#replacement$/, "room for the replacement of $1"))), status),
    element("p.note", joined(pod.queue ?? "no queue", gpus, others.join(", "), pod.cpu && `${number(pod.cpu)} CPU`, pod.memory && bytesText(pod.memory), end)),
  ];
}

function holdLine({ owner, queue, gpus, start }) {
  const name = view.cluster.calendar.find((row) => row.owner === owner)?.name ?? owner;
  return [
    element("div.spread", element("span.name", tag(queue), element("span", name)), element("span.pill", "held")),
    element("p.note", joined(queue, counted(gpus, "GPU"), start ? `from ${timeText(start)}` : "start unknown")),
  ];
}

function nodeSummary(node) {
  const pods = node.pods.filter((pod) => pod.status !== "evicted");
  const sum = (field) => pods.reduce((total, pod) => total + pod[field], 0);
  return [
    element("p.quiet", joined(node.product, node.unavailable, ...node.taints)),
    element("p.quiet", joined(
      node.gpus && `${number(node.free)} of ${counted(node.gpus, "GPU")} free`,
      `CPU ${number(sum("cpu"))} of ${number(node.allocatable[0])}`,
      `memory ${bytesText(sum("memory"))} of ${bytesText(node.allocatable[1])}`,
    )),
    ...node.devices.map((devices) => element("p.quiet", joined(`${devices.name}: ${deviceCounts(devices)}`, devices.note))),
    node.maintenance && element("p", `Maintenance ${periodText(...node.maintenance)}`),
  ];
}

function drawDetails() {
  const area = byId("details");
  area.hidden = view.node === null;
  if (area.hidden) return;
  const node = view.nodes.find((each) => each.name === view.node);
  const heading = element("div.heading", element("h2", view.node), element("button.more", action("close"), "Close"));
  if (!node) return replace(area, heading, element("p.quiet", "This node is gone."));
  const pods = [...node.pods].sort((a, b) => b.found - a.found || b.gpus - a.gpus);
  const lines = [...pods.map((pod) => podLine(pod, node)), ...node.holds.map(holdLine)];
  replace(area, heading, nodeSummary(node), element("ul", lines.map((line) => element("li", line))));
}

function tipFor({ node, card }) {
  const pods = [...(card?.slices.map(({ pod }) => pod) ?? []), card?.evicted].filter(Boolean).slice(0, 8);
  const lines = [...pods.flatMap((pod) => podLine(pod, node)), ...(card?.hold ? holdLine(card.hold) : [])];
  return [element("h2", node.name), card?.device && element("p.quiet", card.device), ...(lines.length ? lines : nodeSummary(node))];
}
