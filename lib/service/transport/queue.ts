// SPDX-License-Identifier: MIT

interface Link<T> {
  item: T;
  next?: Link<T>;
}

/** First in, first out. An array's `shift` gets slow when the array is long. */
export class Queue<T> {
  #first?: Link<T>;
  #last?: Link<T>;

  get first(): T | undefined {
    return this.#first?.item;
  }

  push(item: T): void {
    const link: Link<T> = { item, next: undefined };
    if (this.#first) this.#last!.next = link;
    else this.#first = link;
    this.#last = link;
  }

  shift(): T | undefined {
    const link = this.#first;
    this.#first = link?.next;
    if (!this.#first) this.#last = undefined;
    return link?.item;
  }
}
