// SPDX-License-Identifier: MIT

// The marks of a DLQ, in about eight bytes for each letter.

/** The timestamp tells it from a letter in a later topic of the same name. */
export type Mark = [partition: number, offset: number, timestamp: number];

const PAGE = 256;

export class MarkSet {
  /** The timestamps of a run of offsets, with NaN where there is no mark. */
  readonly #pages = new Map<string, Float64Array>();
  /** Second marks for one offset, which only a DLQ that was made again has. */
  readonly #others = new Set<string>();

  add(mark: Mark): void {
    const [, offset, timestamp] = mark;
    const name = pageOf(mark);
    const page = this.#pages.get(name) ?? new Float64Array(PAGE).fill(NaN);
    this.#pages.set(name, page);
    if (isNaN(page[offset % PAGE])) page[offset % PAGE] = timestamp;
    else this.#others.add(`${mark}`);
  }

  has(mark: Mark): boolean {
    const [, offset, timestamp] = mark;
    const first = this.#pages.get(pageOf(mark))?.[offset % PAGE] ?? NaN;
    return first === timestamp || !isNaN(first) && this.#others.has(`${mark}`);
  }
}

const pageOf = ([partition, offset]: Mark): string =>
  `${partition}/${Math.floor(offset / PAGE)}`;
