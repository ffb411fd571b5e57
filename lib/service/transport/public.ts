// SPDX-License-Identifier: MIT

export type {
  Counts,
  DeadLetters,
  LetterGroup,
  Matches,
  Only,
  Outcome,
  Outgoing,
  Replay,
  Sender,
  State,
  Status,
  Subscription,
  Transport,
} from "./contract.ts";
export type { DeadLetter } from "../our-headers.ts";
export { UnreachableError } from "./session.ts";
