// Shows a program's output as plain text, much as a terminal would leave it, in bounded memory.
const MOST_CHARACTERS = 400_000;
const LONGEST_LINE = 20_000;

// Colours and cursor moves, titles and links, other escapes (also one cut off at the end), and control characters.
const UNPRINTABLE = /\x1b(?:\[[0-?]*[ -/]*[@-~]?|\][^\x07\x1b]*|[ -/]*[0-~]?)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]/g;

// A progress bar redraws itself after a carriage return: its last drawing stands.
function visible(line) {
  return line.replace(UNPRINTABLE, "").split("\r").findLast(Boolean) ?? "";
}

export class Terminal {
  shortened = false;
  #lines = new Text();
  #lastLine = new Text();
  #unfinished = ""; // Kept raw, as a page may end in the middle of an escape code.

  constructor(element) {
    element.replaceChildren(this.#lines, this.#lastLine);
  }

  get empty() {
    return !this.#lines.length && !this.#lastLine.length;
  }

  write(text) {
    if (!text) return;
    const lines = (this.#unfinished + text).split("\n");
    this.#unfinished = lines.pop().slice(-LONGEST_LINE);
    this.#lines.appendData(lines.map((line) => `${visible(line)}\n`).join(""));
    this.#lastLine.data = visible(this.#unfinished);

    const excess = this.#lines.length - MOST_CHARACTERS;
    if (excess > 0) {
      const lineEnd = this.#lines.data.indexOf("\n", excess);
      this.#lines.deleteData(0, lineEnd - excess < LONGEST_LINE ? lineEnd + 1 : excess);
      this.shortened = true;
    }
  }
}
