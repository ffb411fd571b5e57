// SPDX-License-Identifier: MIT

/** The jobs that outstayed twice `grace`, and that a receiver went on without. */
export class Stragglers {
  /** With the name of each one's lane. */
  readonly #running = new Map<Promise<void>, string | undefined>();
  /** Only the latest lanes listen, so a job that hangs keeps no others alive. */
  onFinish?: (name: string | undefined) => void;

  add(name: string | undefined, done: Promise<void>): void {
    this.#running.set(done, name);
    done.then(() => {
      this.#running.delete(done);
      this.onFinish?.(name);
    });
  }

  names(): Iterable<string | undefined> {
    return this.#running.values();
  }

  async finished(): Promise<void> {
    await Promise.all(this.#running.keys());
  }
}
