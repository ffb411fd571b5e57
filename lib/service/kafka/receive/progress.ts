// SPDX-License-Identifier: MIT

// Which records of one partition are settled. They finish in any order, and the
// offset to commit is that of the first one that hasn't.

/** Offsets from one up to, but not including, another. */
export type Range = [from: number, to: number];

export class Progress {
  // The unsettled offsets, in rising order. Most records finish in turn, and so
  // never enter the set, which is slower.
  readonly #overtaken = new Set<number>();
  #inTurn: number[] = [];
  #head = 0;
  /** What was settled before we got the partition: the last range first. */
  readonly #inherited: Range[];
  #end = 0;

  constructor(inherited: Range[] = []) {
    this.#inherited = inherited.toReversed();
  }

  get unsettled(): number {
    return this.#overtaken.size + this.#inTurn.length - this.#head;
  }

  /** The first offset that is not settled. */
  get offset(): number {
    return this.#overtaken.values().next().value ?? this.#inTurn[this.#head] ??
      this.#end;
  }

  /** Returns false if the record was settled before we got the partition. */
  open(offset: number): boolean {
    while (this.#inherited.length > 0) {
      const [from, to] = this.#inherited.at(-1)!;
      if (offset < from) break;
      if (offset < to) return false;
      this.#inherited.pop();
    }
    this.#inTurn.push(offset);
    return true;
  }

  /** For an offset that `open` has taken. */
  isOpen(offset: number): boolean {
    return offset >= this.#inTurn[this.#head] || this.#overtaken.has(offset);
  }

  /** Says that every record before `end` has been offered to `open`. */
  passTo(end: number): void {
    this.#end = end;
    this.#inTurn = this.#inTurn.slice(this.#head);
    this.#head = 0;
  }

  settle(offset: number): void {
    while (this.#inTurn[this.#head] < offset) {
      this.#overtaken.add(this.#inTurn[this.#head++]);
    }
    if (this.#inTurn[this.#head] === offset) this.#head++;
    else this.#overtaken.delete(offset);
  }

  /** What is settled past `offset`. */
  ranges(): Range[] {
    const ranges: Range[] = [];
    let from = this.offset;
    const inTurn = this.#inTurn.slice(this.#head);
    for (const open of [...this.#overtaken].concat(inTurn, this.#end)) {
      if (open > from) ranges.push([from, open]);
      from = open + 1;
    }
    for (const [from, to] of this.#inherited.toReversed()) {
      if (to > this.#end) ranges.push([Math.max(from, this.#end), to]);
    }
    return ranges;
  }
}
