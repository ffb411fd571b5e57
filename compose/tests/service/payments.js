// SPDX-License-Identifier: MIT

// A payment service that is busy the first time that it is called.

let calls = 0;

export function charge({ total }) {
  if (++calls === 1) throw new Error("busy");
  console.log(`charged ${total}`);
}
