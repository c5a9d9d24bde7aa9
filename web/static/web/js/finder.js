// Finds text in the log, whatever its case and across changes of colour, without changing the log's elements.
const MAX_MATCHES = 5000;

export class Finder {
  #output;
  #matches = [];
  #index = -1;

  constructor(output) {
    this.#output = output;
  }

  get position() {
    return { number: this.#index + 1, count: this.#matches.length, more: this.#matches.length >= MAX_MATCHES };
  }

  // This is called again when the log grows, and then stays on the current match.
  find(text) {
    const at = this.#matches[this.#index];
    this.#matches = text ? this.#search(new RegExp(text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "gi")) : [];
    const same = (each) => each.startContainer === at?.startContainer && each.startOffset === at.startOffset;
    this.#index = this.#matches.findIndex(same);
    this.#paint();
  }

  step(by) {
    const count = this.#matches.length;
    if (!count) return;
    this.#index = this.#index < 0 ? (by > 0 ? 0 : count - 1) : (this.#index + by + count) % count;
    this.#paint();
    const range = new Range();
    const { startContainer, startOffset } = this.#matches[this.#index];
    range.setStart(startContainer, startOffset);
    const below = range.getBoundingClientRect().top - this.#output.getBoundingClientRect().top;
    this.#output.scrollTop += below - this.#output.clientHeight / 2;
  }

  #search(pattern) {
    const matches = [];
    for (const line of this.#output.children) {
      for (const match of line.textContent.matchAll(pattern)) {
        const [startContainer, startOffset] = locate(line, match.index);
        const [endContainer, last] = locate(line, match.index + match[0].length - 1);
        matches.push(new StaticRange({ startContainer, startOffset, endContainer, endOffset: last + 1 }));
        if (matches.length >= MAX_MATCHES) return matches;
      }
    }
    return matches;
  }

  #paint() {
    if (!CSS.highlights) return; // An older browser still counts the matches and scrolls to them.
    CSS.highlights.set("match", new Highlight(...this.#matches));
    CSS.highlights.set("current-match", new Highlight(...(this.#index < 0 ? [] : [this.#matches[this.#index]])));
  }
}

function locate(line, offset) {
  const texts = document.createTreeWalker(line, NodeFilter.SHOW_TEXT);
  let rest = offset;
  while (rest >= texts.nextNode().length) rest -= texts.currentNode.length;
  return [texts.currentNode, rest];
}
