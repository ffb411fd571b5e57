// SPDX-License-Identifier: MIT

// Which records of one partition are settled. They finish in any order, and the
// offset to commit is that of the first one that hasn't.

/** Offsets from one up to, but not including, another. */
export type Range = [from: number, to: number];

const PREFIX = "settled:";
const METADATA_ROOM = 4000; // Kafka takes 4,096 by default.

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
    while (this.#inherited.at(-1)?.[1]! <= offset) this.#inherited.pop();
    if (this.#inherited.at(-1)?.[0]! <= offset) return false;
    this.#open.add(offset);
    return true;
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

/**
 * For a commit's metadata, so that the next receiver doesn't repeat them: the
 * lengths of the unsettled and settled runs from `offset`, as many as fit.
 */
export function rangesToText(offset: number, ranges: Range[]): string | null {
  let text = "";
  for (const [from, to] of ranges) {
    if (text.length > METADATA_ROOM) break;
    text += `,${from - offset},${to - from}`;
    offset = to;
  }
  return text ? PREFIX + text.slice(1) : null;
}

export function rangesFromText(offset: number, text: string | null): Range[] {
  if (!text?.startsWith(PREFIX) || offset < 0) return [];
  return [...text.matchAll(/(\d+),(\d+)/g)].map(([, open, settled]) => {
    const from = offset + +open;
    return [from, offset = from + +settled];
  });
}
