// SPDX-License-Identifier: MIT

// Every transport: onState and onOutcome.

import { setTimeout as wait } from "node:timers/promises";
import { assert, assertEquals, assertRejects } from "@std/assert";
import { text } from "../../../compose/harness/fakes.ts";
import {
  BROKERS,
  fail,
  testOn,
  TRANSPORTS,
  until,
} from "../../../compose/harness/place.ts";
import {
  AckAction,
  DeferMessageAction,
  DontAckAction,
  RejectMessageAction,
} from "../public.ts";
import { cuttable } from "./cuttable.ts";

testOn(
  TRANSPORTS,
  "onState tells each change, and its cause",
  async (place) => {
    const states = [];
    const onState = (state, cause) => states.push([state, cause?.message]);
    await (await place.listen(() => {}, { onState })).stop();
    await place.send("a");
    await assertRejects(
      () => place.start(fail, { onState }).done,
      Error,
      "boom",
    );
    const started = [["connecting", undefined], ["receiving", undefined]];
    assertEquals(states, [
      ...[...started, ["stopped", undefined]],
      ...[...started, ["stopped", "boom"]],
    ]);
  },
);

testOn(
  BROKERS,
  "onState follows a reconnect, though it throws",
  async (place) => {
    const [states, causes] = [[], []];
    const { via, cut } = await cuttable(place);
    const receiver = await place.listen(() => {}, {
      via,
      onState(state, cause) {
        states.push(state);
        causes.push(cause);
        throw new Error("a bug in the probe");
      },
    });
    cut();
    await until("the reconnect", () => states.length === 4);
    assertEquals(states, [
      "connecting",
      "receiving",
      "reconnecting",
      "receiving",
    ]);
    assert(causes[2] !== undefined);
    await receiver.logs(/^onState failed: a bug in the probe/, 4);
    await place.send("a");
    await receiver.sees(1);
  },
);

testOn(
  TRANSPORTS,
  "onOutcome sees each delivery, and can harm none",
  async (place) => {
    const outcomes = [];
    const actions = {
      reject: RejectMessageAction,
      defer: DeferMessageAction,
      drop: AckAction,
      hold: DontAckAction,
    };
    const receiver = await place.listen(async ({ body, attempt }) => {
      await wait(20);
      if (
        body in actions && (body !== "hold" || attempt === 1)
      ) throw new actions[body](body);
    }, {
      parse: (body) => JSON.parse(text(body)),
      onOutcome(outcome) {
        if (outcomes.push(outcome) % 2) throw new Error("no metrics");
        return Promise.reject(new Error("no metrics"));
      },
    });
    for (const id of ["ok", "reject", "drop", "hold", "odd", "defer"]) {
      const body = id === "odd" ? "{" : `"${id}"`;
      await place.broker.send(place.topic, { id, body, key: "k" });
    }
    await receiver.logs(/^onOutcome failed for .*no metrics/, 8);
    assertEquals(
      outcomes.map((o) => [o.id, o.outcome, o.reason, o.error?.name]),
      [
        ["ok", "handled", undefined, undefined],
        ["reject", "rejected", "DeliveryError", "RejectMessageAction"],
        ["drop", "dropped", undefined, "AckAction"],
        ["hold", "not acked", undefined, "DontAckAction"],
        ["hold", "handled", undefined, undefined],
        ["odd", "rejected", "Unacceptable", "SyntaxError"],
        ["defer", "deferred", undefined, "DeferMessageAction"],
        ["defer", "rejected", "RetriesExhausted", "DeferMessageAction"],
      ],
    );
    assert(outcomes[0].ms >= 15);
    assertEquals((await place.dlq().list()).length, 3);
  },
);
