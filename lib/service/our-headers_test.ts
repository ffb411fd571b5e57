// SPDX-License-Identifier: MIT

import { Buffer } from "node:buffer";
import { assertEquals } from "@std/assert";
import type { connect } from "./kafka/transport.ts";
import { type DeadLetter, forCaller } from "./our-headers.ts";
import { asText } from "./text.ts";

Deno.test("our headers have one type, however they were stored", () => {
  const headers = {
    RejectionReason: Buffer.from("DeliveryError"),
    OriginalOffset: 7,
    HandledCount: Buffer.from("2"),
    ReplayCount: "many",
    Theirs: Buffer.from("x"),
  };
  assertEquals<unknown>(forCaller({ id: "m", body: null, headers }).headers, {
    RejectionReason: "DeliveryError",
    OriginalOffset: "7",
    HandledCount: 2,
    ReplayCount: 0,
    Theirs: Buffer.from("x"),
  });
  assertEquals(headers.HandledCount, Buffer.from("2"));
});

Deno.test("comparing a sender's Kafka header with text doesn't compile", () => {
  type Kafka = Awaited<ReturnType<typeof connect>>;
  type Only = Parameters<ReturnType<Kafka["deadLetters"]>["purge"]>[0];
  const filters: NonNullable<Only>[] = [
    // @ts-expect-error Bytes are never equal to text.
    { where: ({ headers }) => headers.Tenant === "eu" },
    { where: ({ headers }) => asText(headers.Tenant) === "eu" },
    { where: ({ headers }) => headers.RejectionReason === "Unacceptable" },
    { where: ({ headers }) => headers.ReplayCount === 1 },
  ];
  const headers = {
    Tenant: Buffer.from("eu"),
    RejectionReason: Buffer.from("Unacceptable"),
    ReplayCount: Buffer.from("1"),
  };
  const letter = forCaller({ id: "m", body: null, headers }) as DeadLetter<
    Buffer
  >;
  const passed = filters.map(({ where }) => where!(letter));
  assertEquals(passed, [false, true, true, true]);
});
