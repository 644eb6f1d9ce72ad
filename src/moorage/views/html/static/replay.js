// The charts of a simulation: one line for each replay, told apart by dash as well as colour.

const DASHES = [[], [8, 4], [2, 3], [10, 3, 2, 3]];
const SYMBOLS = ["circle", "diamond-open", "x", "square-open"];
const COLOURS = 10;
const TIME_UNITS = [[3 * 86400, 86400, "d"], [3 * 3600, 3600, "h"], [180, 60, "min"], [0, 1, "s"]];
const { departures, series } = pageData;

function timeUnit(column) {
  const longest = Math.max(0, ...series.flatMap((each) => each.moments.map((moment) => moment[column])));
  const [, seconds, name] = TIME_UNITS.find(([least]) => longest >= least);
  return { scale: 1 / seconds, suffix: ` ${name}` };
}

const PERCENT = { scale: 100, suffix: "%" };
const COUNT = { scale: 1, suffix: "" };
const ACROSS = departures ? { ...timeUnit(0), note: "over time" } : { ...PERCENT, note: "by GPUs asked for so far" };
const CHARTS = [
  { ...(departures ? { title: "GPUs in useful work", column: 5 } : { title: "GPUs allocated", column: 1 }), ...PERCENT },
  { title: departures ? "Pods waiting" : "Pods refused", column: 3, ...COUNT },
  { title: "GPUs free on partly used nodes", column: 2, ...PERCENT },
  ...(departures ? [{ title: "Mean wait of the pods that start", column: 4, dots: true, ...timeUnit(4) }] : []),
];

function line(chart, { label, moments }, index) {
  const dash = DASHES[index % DASHES.length].map((length) => `${length}px`).join(",") || "solid";
  const known = moments.filter((moment) => moment[chart.column] !== null);
  return {
    name: label.replaceAll("&", "&amp;").replaceAll("<", "&lt;"), // Plotly reads tags in a name
    x: known.map((moment) => moment[0] * ACROSS.scale),
    y: known.map((moment) => moment[chart.column] * chart.scale),
    mode: chart.dots || known.length < 2 ? "markers" : "lines",
    marker: { color: themeColour(`c${index % COLOURS}`), size: 6, symbol: SYMBOLS[index % SYMBOLS.length] },
    line: { color: themeColour(`c${index % COLOURS}`), width: 1.8, dash },
  };
}

function layout(chart) {
  const axis = ({ suffix }) => ({
    ticksuffix: suffix, hoverformat: ",.2f", automargin: true, ticklabelstandoff: 5,
    gridcolor: themeColour("line"), zerolinecolor: themeColour("line"),
  });
  return {
    margin: { l: 44, r: 8, t: 26, b: 26 },
    paper_bgcolor: themeColour("paper"),
    plot_bgcolor: themeColour("paper"),
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: themeColour("quiet") },
    xaxis: { ...axis(ACROSS), showgrid: false },
    yaxis: { ...axis(chart), rangemode: "tozero" },
    hovermode: "x unified",
    showlegend: true,
    legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom" },
    uirevision: "kept",
  };
}

function addSamples() {
  for (const cell of document.querySelectorAll("td[data-label]")) {
    const index = series.findIndex((each) => each.label === cell.dataset.label);
    const style = `stroke: var(--c${index % COLOURS}); stroke-width: 2.5; stroke-dasharray: ${DASHES[index % DASHES.length]}`;
    cell.prepend(element("svg", { "aria-hidden": true }, element("path", { d: "M0 5h26", style })));
  }
}

const charts = series.some((each) => each.moments.length) ? CHARTS : [];
for (const chart of charts) {
  chart.area = element("div.chart", { role: "img", "aria-label": `${chart.title}, for each replay` });
  const heading = element("div.heading", element("h2", chart.title), element("span.quiet", ACROSS.note));
  byId("charts").append(element("section", heading, chart.area));
}
addSamples();
followTheme(async () => {
  const options = { displayModeBar: false, responsive: true };
  await Promise.all(
    charts.map((chart) =>
      Plotly.react(chart.area, series.map((each, index) => line(chart, each, index)), layout(chart), options),
    ),
  );
  document.body.dataset.drawn = true;
});
