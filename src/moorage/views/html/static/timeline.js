// Reservations, holds and maintenance against time.

const HOUR = 3600;
const DAY_LENGTH = 24 * HOUR;
const TICK_STEPS = [...[0.25, 0.5, 1, 2, 3, 6, 12].map((hours) => hours * HOUR), ...[1, 2, 7, 14].map((days) => days * DAY_LENGTH)];
const TICK_PIXELS = 110; // of the panel, for each label
const MOST_SQUEEZE = 24; // by default, the axis is at most this many times as long as the wait for its first event

function secondsAhead(rows) {
  if (view.ahead === "day" || view.ahead === "week") return (view.ahead === "day" ? 1 : 7) * DAY_LENGTH;
  const waits = rows.flatMap((row) => [row.start, row.end]).map((time) => time - view.cluster.now).filter((wait) => wait > 0);
  const first = Math.max(waits.reduce((least, wait) => Math.min(least, wait), Infinity), HOUR);
  const shown = waits.filter((wait) => view.ahead === "all" || wait <= MOST_SQUEEZE * first);
  return 1.12 * shown.reduce((most, wait) => Math.max(most, wait), HOUR);
}

// Ticks are counted on the calendar and not in seconds, as a day with a change of clocks has 23 or 25 hours.
function ticksBetween(from, until, step) {
  const today = new Date(view.cluster.now * 1000);
  const ticks = new Map();
  for (let seconds = 0; ; seconds += step) {
    const date = new Date(today.getFullYear(), today.getMonth(), today.getDate() + Math.floor(seconds / DAY_LENGTH), 0, 0, seconds % DAY_LENGTH);
    const at = date / 1000;
    if (!(at < until)) return [...ticks].map(([time, label]) => ({ at: time, label }));
    const form = seconds % DAY_LENGTH ? "clock" : until - from > 300 * DAY_LENGTH ? "far" : "day";
    if (at > from) ticks.set(at, timeText(at, form));
  }
}

function timeAxis(rows) {
  const [now, ahead] = [view.cluster.now, secondsAhead(rows)];
  const [first, length] = [now - ahead / 12, (ahead * 13) / 12];
  const most = Math.min(Math.max(byId("calendar").clientWidth / TICK_PIXELS, 3), 9);
  const step = TICK_STEPS.find((each) => ahead / each <= most) ?? Math.ceil(ahead / most / DAY_LENGTH) * DAY_LENGTH;
  const ticks = ticksBetween(now + ahead / (2 * most), now + ahead - ahead / (2 * most), step);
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
  if (left === 100) return element("p.later.quiet", `${timeText(row.start)} →`);
  const classes = `${row.kind}${right === 100 ? ".open" : ""}${row.nodes.length ? "" : ".roomless"}`;
  const style = `left: ${left.toFixed(1)}%; width: ${(right - left).toFixed(1)}%; color: ${colourOf(row.queue)}`;
  return element(`div.span.${classes}`, { style });
}

function lane(row, axis) {
  const kinds = { hold: "Hold", reservation: `${row.phase} reservation`, maintenance: `Maintenance of ${counted(row.nodes.length, "node")}` };
  const note = joined(kinds[row.kind], row.gpus && counted(row.gpus, "GPU"), periodText(row.start, row.end), row.nodes.length && `on ${listed(row.nodes)}`);
  return element("li.lane", element("div", searchButton(row), element("p.note", note)), track(axis, false, span(row, axis)), row.message && element("p.note", row.message));
}

function drawCalendar() {
  drawList("calendar", view.cluster.calendar.filter(passesFilters), "No room is set aside.", (rows) => {
    const axis = timeAxis(rows);
    return [element("div.lane", element("span"), track(axis, true)), element("ul", rows.map((row) => lane(row, axis)))];
  });
}
