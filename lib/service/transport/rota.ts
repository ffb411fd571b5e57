// SPDX-License-Identifier: MIT

/** Which of a cluster's addresses to try next: never the one that just failed. */
export class Rota {
  /** The oldest failure first. */
  readonly #failed = new Set<string>();

  onFailure(address: string): void {
    this.#failed.delete(address);
    this.#failed.add(address);
  }

  onAnswer(address: string): void {
    this.#failed.delete(address);
  }

  hasFailed(address: string): boolean {
    return this.#failed.has(address);
  }

  /** Those that have not failed keep their order, ahead of the others. */
  inTurn<T>(nodes: readonly T[], addressOf: (node: T) => string): T[] {
    const failed = [...this.#failed];
    const rank = (node: T): number => failed.indexOf(addressOf(node));
    return nodes.toSorted((a, b) => rank(a) - rank(b));
  }
}
