// SPDX-License-Identifier: MIT

// A line on the terminal that counts letters while a long call runs.

import { stderr } from "node:process";

const AFTER_MS = 1000;
const EVERY_MS = 200;

export class ProgressLine {
  #due = stderr.isTTY ? Date.now() + AFTER_MS : Infinity;
  #shown = false;

  readonly update = (letters: number): void => {
    if (Date.now() < this.#due) return;
    this.#due = Date.now() + EVERY_MS;
    this.#shown = true;
    stderr.write(`\rlooked at ${letters.toLocaleString("en")} letters`);
  };

  /** Call it before anything else is printed. */
  clear(): void {
    if (this.#shown) stderr.write("\r\x1b[K");
    this.#shown = false;
  }
}
