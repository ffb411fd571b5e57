// SPDX-License-Identifier: MIT

// What `@handler-throws/pump` itself exports: all that a handler needs.

export {
  AckAction,
  ackOnError,
  Action,
  actionOf,
  DeferMessageAction,
  deferMessageOnError,
  DontAckAction,
  dontAckOnError,
  RejectMessageAction,
  rejectMessageOnError,
} from "./actions.ts";
export type { Handler, Message, Wrapper } from "./actions.ts";
export type { Envelope } from "./envelope.ts";
export type { Log } from "./report.ts";
