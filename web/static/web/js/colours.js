// Applies ANSI's "select graphic rendition" codes. Every colour stays readable on the viewer's dark background.
const BASIC = ["#8b94a3", "#ff8a80", "#6fdc9b", "#f0c862", "#86a8ff", "#dfa0f5", "#62d4e3", "#d6dbe4"];

export const PLAIN = Object.freeze({});

export function applyCodes(style, parameters) {
  const groups = parameters.split(";");
  let next = { ...style };
  while (groups.length) {
    const [code, ...inner] = groups.shift().split(":").map(Number);
    if (code === 0) next = {};
    else if (code === 1) next.bold = true;
    else if (code === 22) delete next.bold;
    else if (code === 4) next.underline = true;
    else if (code === 24) delete next.underline;
    else if (code === 39) delete next.colour;
    else if (code === 49) delete next.background;
    else if (code === 38 || code === 48) next[code === 38 ? "colour" : "background"] = parseExtendedColour(inner, groups);
    else if (/^[39][0-7]$/.test(code)) next.colour = BASIC[code % 10];
    else if (/^(4|10)[0-7]$/.test(code)) next.background = BASIC[code % 10];
  }
  return Object.keys(next).length ? next : PLAIN;
}

// An extended colour is written 38;5;N or 38;2;R;G;B, or the same with colons.
function parseExtendedColour(inner, groups) {
  const [mode, ...values] = inner.length ? inner : groups.splice(0, groups[0] === "2" ? 4 : 2).map(Number);
  if (mode === 2) return `rgb(${values.slice(-3).join(" ")})`;
  const [index] = values;
  if (index < 16) return BASIC[index % 8];
  if (index >= 232) return `rgb(${Array(3).fill(8 + (index - 232) * 10).join(" ")})`;
  const level = (step) => [0, 95, 135, 175, 215, 255][Math.floor((index - 16) / step) % 6];
  return `rgb(${level(36)} ${level(6)} ${level(1)})`;
}

export function createSpan(text, { colour, background, bold, underline }) {
  const span = document.createElement("span");
  span.textContent = text;
  if (colour) span.style.color = `oklch(from ${colour} max(l, 0.72) c h)`;
  if (background) span.style.backgroundColor = `rgb(from ${background} r g b / 18%)`;
  if (bold) span.style.fontWeight = "700";
  if (underline) span.style.textDecoration = "underline";
  return span;
}
