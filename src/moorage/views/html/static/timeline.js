// Reservations, holds and maintenance against time.

const HOUR = 3600;
const TICK_STEPS = [HOUR / 4, HOUR / 2, HOUR, 2 * HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, 24 * HOUR, 48 * HOUR, 168 * HOUR, 336 * HOUR];
const TICK_PIXELS = 90; // of the panel, for each label
const LONGEST_VIEW = 42 * 24 * HOUR;

function timeAxis(rows) {
  const now = view.cluster.now;
  const last = rows.reduce((latest, row) => Math.max(latest, row.start ?? 0, row.end ?? 0), now + HOUR);
  const ahead = Math.min(1.12 * (last - now), LONGEST_VIEW);
  const [first, length] = [now - ahead / 12, (ahead * 13) / 12];
  const most = Math.min(Math.max(byId("calendar").clientWidth / TICK_PIXELS, 3), 9);
  const step = TICK_STEPS.find((each) => ahead / each <= most) ?? TICK_STEPS.at(-1);
  const offset = -60 * new Date(now * 1000).getTimezoneOffset();
  const ticks = [];
  for (let at = Math.ceil((now + ahead / (2 * most) + offset) / step) * step - offset; at < now + ahead - ahead / (2 * most); at += step) {
    ticks.push({ at, label: timeText(at, (at + offset) % (24 * HOUR) ? "clock" : "day") });
  }
  return { now, ticks, percent: (time) => Math.min(Math.max((100 * (time - first)) / length, 0), 100) };
}

function track({ now, ticks, percent }, labelled, ...contents) {
  const mark = (selector, at, label) => element(selector, { style: `left: ${percent(at).toFixed(1)}%` }, labelled && label);
  const marks = [mark("span.tick.now", now, "now"), ...ticks.map(({ at, label }) => mark("span.tick", at, label))];
  return element("div.track", marks, ...contents);
}

function span(row, { percent }) {
  if (row.start === null) return element("p.quiet", "Nobody knows when its room will be free.");
  const [left, right] = [percent(row.start), row.end === null ? 100 : percent(row.end)];
  const classes = `${row.kind}${right === 100 ? ".open" : ""}${row.nodes.length ? "" : ".roomless"}`;
  const style = `left: ${left.toFixed(1)}%; width: ${(right - left).toFixed(1)}%; color: ${colourOf(row.queue)}`;
  return element(`div.span.${classes}`, { style, title: printable(joined(row.message, listed(row.nodes))) });
}

function lane(row, axis) {
  const [start, end] = [row.start > axis.now && timeText(row.start), row.end !== null && timeText(row.end)];
  const times = start && end ? `${start}–${end}` : start ? `from ${start}` : end && `until ${end}`;
  const kinds = { hold: "Hold", reservation: `${row.phase} reservation`, maintenance: `Maintenance of ${counted(row.nodes.length, "node")}` };
  const note = joined(kinds[row.kind], row.gpus && counted(row.gpus, "GPU"), times);
  return element("li.lane", element("div", searchButton(row), element("p.note", note)), track(axis, false, span(row, axis)));
}

function drawCalendar() {
  drawList("calendar", view.cluster.calendar.filter(passesFilters), "No room is set aside.", (rows) => {
    const axis = timeAxis(rows);
    return [element("div.lane", element("span"), track(axis, true)), element("ul", rows.map((row) => lane(row, axis)))];
  });
}
