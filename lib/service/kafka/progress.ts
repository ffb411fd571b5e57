// SPDX-License-Identifier: MIT

// Which records of one partition are settled. They finish in any order, and the
// offset to commit is that of the first one that hasn't.

/** Offsets from one up to, but not including, another. */
export type Range = [from: number, to: number];

export class Progress {
  readonly #open = new Set<number>(); // In rising order, as they were added.
  /** What was settled before we got the partition: the last range first. */
  readonly #inherited: Range[];
  #end = 0;

  constructor(inherited: Range[] = []) {
    this.#inherited = inherited.toReversed();
  }

  get unsettled(): number {
    return this.#open.size;
  }

  /** The first offset that is not settled. */
  get offset(): number {
    return this.#open.values().next().value ?? this.#end;
  }

  /** Returns false if the record was settled before we got the partition. */
  open(offset: number): boolean {
    while (this.#inherited.length > 0) {
      const [from, to] = this.#inherited.at(-1)!;
      if (offset < from) break;
      if (offset < to) return false;
      this.#inherited.pop();
    }
    this.#open.add(offset);
    return true;
  }

  isOpen(offset: number): boolean {
    return this.#open.has(offset);
  }

  /** Says that every record before `end` has been offered to `open`. */
  passTo(end: number): void {
    this.#end = end;
  }

  settle(offset: number): void {
    this.#open.delete(offset);
  }

  /** What is settled past `offset`. */
  ranges(): Range[] {
    const ranges: Range[] = [];
    let from = this.offset;
    for (const open of [...this.#open, this.#end]) {
      if (open > from) ranges.push([from, open]);
      from = open + 1;
    }
    for (const [from, to] of this.#inherited.toReversed()) {
      if (to > this.#end) ranges.push([Math.max(from, this.#end), to]);
    }
    return ranges;
  }
}
