// SPDX-License-Identifier: MIT

export type { Transport } from "./contract.ts";
export { UnreachableError } from "./session.ts";
