// Shows a program's output much as a terminal would leave it, in bounded memory. Its text only ever becomes text.
import { PLAIN, restyled, styled } from "./colours.js";

const MOST_CHARACTERS = 400_000;
const MOST_LINES = 20_000;
const LONGEST_LINE = 20_000;
const MOST_STYLES_IN_A_LINE = 500;

// A control sequence with its parameters, a title or a link, any other escape, a control character, or plain text.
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
    if (last && (last.style === style || this.runs.length >= MOST_STYLES_IN_A_LINE)) last.text += text;
    else this.runs.push({ text, style });
    this.length += text.length;
  }

  draw(ending) {
    this.element ??= document.createElement("span");
    const parts = this.runs.map(({ text, style }) => (style === PLAIN ? text : styled(text, style)));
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
  #atLineStart = true; // A progress bar goes back there to redraw itself, and its last drawing stands.
  #cutEscape = ""; // A page of the log may end in the middle of one.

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
      else if (command) this.#obey(command, parameters);
    }
    this.#forgetOldest();
    this.#draw();
  }

  #current() {
    const line = this.#lines[this.#row];
    this.#changed.add(line);
    return line;
  }

  #print(text) {
    for (let rest = text; rest; ) {
      if (!this.#atLineStart && this.#current().length >= LONGEST_LINE) this.#down();
      const line = this.#current();
      if (this.#atLineStart) line.clear();
      this.#atLineStart = false;
      const room = LONGEST_LINE - line.length;
      line.add(rest.slice(0, room), this.#style);
      rest = rest.slice(room);
    }
  }

  #down() {
    if (this.#row === this.#lines.length - 1) {
      this.#current(); // It gains its line end.
      this.#lines.push(new Line());
    }
    this.#row += 1;
    this.#atLineStart = true;
  }

  #obey(command, parameters) {
    if (command === "m") this.#style = restyled(this.#style, parameters);
    else if (command === "G") this.#atLineStart ||= Number(parameters) <= 1;
    else if (command === "K" && (parameters === "2" || this.#atLineStart)) this.#current().clear();
    else if (command === "A" || command === "F") {
      // Nested bars, such as tqdm's and rich's, move up to redraw several lines.
      this.#row = Math.max(0, this.#row - (Number(parameters) || 1));
      this.#atLineStart = true;
    }
  }

  #forgetOldest() {
    let first = this.#lines.length;
    for (let size = 0; first > 0 && this.#lines.length - first < MOST_LINES; first -= 1) {
      size += this.#lines[first - 1].length + 1;
      if (size > MOST_CHARACTERS) break;
    }
    for (const line of this.#lines.splice(0, first)) {
      line.element?.remove();
      this.#changed.delete(line);
      this.shortened = true;
    }
    this.#row = Math.max(0, this.#row - first);
  }

  // Only what changed is drawn again, so that a selection elsewhere stays.
  #draw() {
    for (const line of this.#changed) {
      const isNew = !line.element;
      line.draw(line === this.#lines.at(-1) ? "" : "\n");
      if (isNew) this.#element.append(line.element);
    }
    this.#changed.clear();
  }
}
