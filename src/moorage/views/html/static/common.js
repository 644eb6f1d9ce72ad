// Helpers for every page. Data reaches the document only through element(), and so only as text.

const byId = (id) => document.getElementById(id);
const pageData = JSON.parse(byId("data").textContent);

// Escapes control characters and direction marks, which would hide or reorder the text around them.
const printable = (text) =>
  String(text).replace(/[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}]/gu, (each) => `\\u{${each.codePointAt(0).toString(16)}}`);

// element("li.lane", {title: "..."}, children...). Children that are false, null or "" are left out.
function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = ["svg", "path"].includes(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  if (classes.length) made.classList.add(...classes);
  for (const child of children.flat()) {
    if (child instanceof Node) made.append(child);
    else if (child && typeof child === "object") {
      for (const [name, value] of Object.entries(child)) made.setAttribute(name, value);
    } else if (child || child === 0) made.append(printable(child));
  }
  return made;
}

const numbers = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const number = (value) => numbers.format(value);
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

function duration(seconds) {
  if (seconds >= 2 * 86400) return `${Math.round(seconds / 86400)} d`;
  if (seconds >= 2 * 3600) return `${number(Math.round(seconds / 360) / 10)} h`;
  return seconds >= 60 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds)} s`;
}

const themeColours = new Map();

function themeColour(name) {
  if (!themeColours.has(name)) {
    themeColours.set(name, getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim());
  }
  return themeColours.get(name);
}

// Applies the system's light or dark theme, and lets the theme button toggle it.
function followTheme(redraw) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const root = document.documentElement;
  const choose = (dark) => {
    root.dataset.theme = dark ? "dark" : "light";
    themeColours.clear();
    redraw();
  };
  system.addEventListener("change", () => choose(system.matches));
  byId("theme").addEventListener("click", () => choose(root.dataset.theme !== "dark"));
  choose(system.matches);
}
