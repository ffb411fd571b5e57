// SPDX-License-Identifier: MIT

// Which offsets of one partition are settled. Records finish in any order, and
// the offset to commit is that of the first one that hasn't.

/** Offsets from one up to, but not including, another. */
export type Range = [from: number, to: number];

export class Progress {
  /** In rising order, and no two touch. The first starts at 0. */
  readonly ranges: Range[] = [[0, 0]];

  /** The first offset that is not settled. */
  get offset(): number {
    return this.ranges[0][1];
  }

  has(offset: number): boolean {
    return this.firstUnsettledFrom(offset) > offset;
  }

  firstUnsettledFrom(offset: number): number {
    const range = this.ranges[this.rangesBefore(offset + 1)];
    return range !== undefined && range[0] <= offset ? range[1] : offset;
  }

  add(from: number, to: number): void {
    if (from >= to) return;
    const { ranges } = this;
    const first = this.rangesBefore(from);
    let past = first;
    while (past < ranges.length && ranges[past][0] <= to) {
      from = Math.min(from, ranges[past][0]);
      to = Math.max(to, ranges[past][1]);
      past++;
    }
    ranges.splice(first, past - first, [from, to]);
  }

  /** How many ranges end short of this offset. */
  rangesBefore(offset: number): number {
    let [low, high] = [0, this.ranges.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.ranges[middle][1] < offset) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
