// SPDX-License-Identifier: MIT

export type {
  Counts,
  DeadLetters,
  LetterGroup,
  Only,
  Outcome,
  Outgoing,
  Sender,
  State,
  Status,
  Subscription,
  Transport,
} from "./contract.ts";
export { UnreachableError } from "./session.ts";
