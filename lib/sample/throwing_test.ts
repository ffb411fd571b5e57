// SPDX-License-Identifier: MIT

// The throws that the wrappers stand for, as the samples' READMEs show them.

import { assertThrows } from "@std/assert";
import type { Greeting } from "./greeting.ts";
import {
  DeferMessageAction,
  DontAckAction,
  type Message,
  RejectMessageAction,
} from "../service/pump.ts";

function greetOrReject({ body }: Message<Greeting>): void {
  if (body.number % 5 === 0) {
    throw new RejectMessageAction("multiples of 5 hit a bug");
  }
}

function greetOrDefer({ body, attempt }: Message<Greeting>): void {
  if (body.number % 3 === 0 && attempt <= 2) {
    throw new DeferMessageAction("the service is busy");
  }
}

function greetOrDontAck({ body, attempt }: Message<Greeting>): void {
  if (body.number % 5 === 0 && attempt <= 2) {
    throw new DontAckAction("the database is down");
  }
}

Deno.test("the READMEs' handlers throw for the samples' greetings", () => {
  const greeting = (number: number, attempt: number) =>
    ({ body: { number }, attempt }) as Message<Greeting>;
  assertThrows(() => greetOrReject(greeting(5, 9)), RejectMessageAction);
  assertThrows(() => greetOrDefer(greeting(3, 2)), DeferMessageAction);
  assertThrows(() => greetOrDontAck(greeting(5, 2)), DontAckAction);
  greetOrReject(greeting(4, 1));
  greetOrDefer(greeting(3, 3));
  greetOrDontAck(greeting(5, 3));
});
