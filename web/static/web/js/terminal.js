// Shows a program's output much as a terminal would leave it, in bounded memory. It is never parsed as HTML.
import { PLAIN, applyCodes, createSpan } from "./colours.js";

const MAX_CHARACTERS = 400_000;
const MAX_LINES = 20_000;
const MAX_LINE_LENGTH = 20_000;
const MAX_STYLES_IN_A_LINE = 500;

// This matches a control sequence and its parameters, a title or link, another escape, a control character, or text.
const PIECE = /\x1b\[([0-?]*)[ -/]*([@-~])?|\x1b\][^\x07\x1b\n]*|\x1b[ -/]*[0-~]?|([\x00-\x08\x0a-\x1f\x7f])|([^\x00-\x08\x0a-\x1f\x7f]+)/g;
const CUT_ESCAPE = /\x1b(?:\[[0-?]{0,64}[ -/]{0,8}|\][^\x07\x1b\n]{0,2048}|[ -/]{0,8})$/;

class Line {
  runs = [];
  length = 0;
  element = null;

  clear() {
    this.runs = [];
    this.length = 0;
  }

  add(text, style) {
    const last = this.runs.at(-1);
    if (last && (last.style === style || this.runs.length >= MAX_STYLES_IN_A_LINE)) last.text += text;
    else this.runs.push({ text, style });
    this.length += text.length;
  }

  draw(ending) {
    this.element ??= document.createElement("span");
    const parts = this.runs.map(({ text, style }) => (style === PLAIN ? text : createSpan(text, style)));
    this.element.replaceChildren(...parts, ending);
  }
}

export class Terminal {
  shortened = false;
  #element;
  #lines = [new Line()];
  #row = 0;
  #changed = new Set();
  #style = PLAIN;
  #atLineStart = true; // A progress bar returns to the line's start to redraw itself, and its last drawing stays.
  #cutEscape = ""; // A page of the log may end in the middle of an escape sequence.

  constructor(element) {
    this.#element = element;
    element.replaceChildren();
  }

  get empty() {
    return this.#lines.length === 1 && !this.#lines[0].length;
  }

  write(text) {
    const pending = this.#cutEscape + text;
    this.#cutEscape = CUT_ESCAPE.exec(pending.slice(-2100))?.[0] ?? "";
    const whole = pending.slice(0, pending.length - this.#cutEscape.length);
    for (const [, parameters, command, control, plain] of whole.matchAll(PIECE)) {
      if (plain) this.#print(plain);
      else if (control === "\n") this.#down();
      else if (control === "\r") this.#atLineStart = true;
      else if (command) this.#runCommand(command, parameters);
    }
    this.#dropOldestLines();
    this.#draw();
  }

  #current() {
    const line = this.#lines[this.#row];
    this.#changed.add(line);
    return line;
  }

  #print(text) {
    for (let rest = text; rest; ) {
      if (!this.#atLineStart && this.#current().length >= MAX_LINE_LENGTH) this.#down();
      const line = this.#current();
      if (this.#atLineStart) line.clear();
      this.#atLineStart = false;
      const room = MAX_LINE_LENGTH - line.length;
      line.add(rest.slice(0, room), this.#style);
      rest = rest.slice(room);
    }
  }

  #down() {
    if (this.#row === this.#lines.length - 1) {
      this.#current(); // The line must be redrawn with its line end.
      this.#lines.push(new Line());
    }
    this.#row += 1;
    this.#atLineStart = true;
  }

  #runCommand(command, parameters) {
    if (command === "m") this.#style = applyCodes(this.#style, parameters);
    else if (command === "G") this.#atLineStart ||= Number(parameters) <= 1;
    else if (command === "K" && (parameters === "2" || this.#atLineStart)) this.#current().clear();
    else if (command === "A" || command === "F") {
      // Nested bars, such as tqdm's and rich's, move up to redraw several lines.
      this.#row = Math.max(0, this.#row - (Number(parameters) || 1));
      this.#atLineStart = true;
    }
  }

  #dropOldestLines() {
    let first = this.#lines.length;
    for (let size = 0; first > 0 && this.#lines.length - first < MAX_LINES; first -= 1) {
      size += this.#lines[first - 1].length + 1;
      if (size > MAX_CHARACTERS) break;
    }
    for (const line of this.#lines.splice(0, first)) {
      line.element?.remove();
      this.#changed.delete(line);
      this.shortened = true;
    }
    this.#row = Math.max(0, this.#row - first);
  }

  // Only what changed is drawn again, so that selected text elsewhere stays selected.
  #draw() {
    for (const line of this.#changed) {
      const isNew = !line.element;
      line.draw(line === this.#lines.at(-1) ? "" : "\n");
      if (isNew) this.#element.append(line.element);
    }
    this.#changed.clear();
  }
}
