// SPDX-License-Identifier: MIT

import { assert, assertEquals } from "@std/assert";
import { isIn, Tally } from "./status.ts";

function groupsOf(errors: string[], times: string[] = []) {
  const tally = new Tally();
  errors.forEach((RejectionMessage, i) => {
    const headers = {
      RejectionReason: "R",
      RejectionMessage,
      RejectionTimestamp: times[i],
    };
    tally.add({ id: "m", body: null, headers });
  });
  return tally.groups();
}

const counts = (errors: string[]) =>
  groupsOf(errors).map(({ count, error }) => `${count} ${error}`);

Deno.test("a few errors that differ in a number stay apart", () => {
  assertEquals(counts(["HTTP 404", "HTTP 500", "HTTP 500"]), [
    "2 HTTP 500",
    "1 HTTP 404",
  ]);
});

Deno.test("many that differ only in an id are one group", () => {
  const errors = Array.from({ length: 500 }, (_, n) => `no order a-${n}f here`);
  assertEquals(counts([...errors, "HTTP 500"]), [
    "500 no order * here",
    "1 HTTP 500",
  ]);
});

Deno.test("a letter is in the group that counted it, and in no other", () => {
  const many = Array.from({ length: 11 }, (_, n) => `no order ${n}`);
  const errors = [...many, "HTTP 404", "HTTP 404: gone", "x".repeat(2000)];
  for (const group of groupsOf(errors)) {
    const members = (RejectionReason: string) =>
      errors.filter((RejectionMessage) => {
        const headers = { RejectionReason, RejectionMessage };
        return isIn(group, { id: "m", body: null, headers });
      }).length;
    assertEquals([members("R"), members("other")], [group.count, 0]);
  }
});

Deno.test("any number of kinds take bounded room, and hide no large group", () => {
  const word = (n: number) =>
    [...`${n}`].map((digit) => "abcdefghij"[+digit]).join("");
  const errors = Array.from(
    { length: 20_000 },
    (_, n) => n > 10_000 && n % 2 ? "common" : word(n),
  );
  const groups = groupsOf(errors);
  assert(groups.length <= 1001);
  assertEquals(groups.reduce((sum, { count }) => sum + count, 0), 20_000);
  assertEquals(groups.find(({ error }) => error === "common")?.count, 5000);
});

Deno.test("a group's times are its earliest and latest that can be read", () => {
  const times = [
    "2027-01-02T00:00:00Z",
    "nonsense",
    "2027-01-01T01:00:00+01:00",
  ];
  const [{ first, last }] = groupsOf(["e", "e", "e"], times);
  assertEquals([first, last], [
    "2027-01-01T00:00:00.000Z",
    "2027-01-02T00:00:00.000Z",
  ]);
});
