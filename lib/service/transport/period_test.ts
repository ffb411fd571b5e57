// SPDX-License-Identifier: MIT

import { assert, assertEquals, assertThrows } from "@std/assert";
import { periodOf } from "./period.ts";

Deno.test("a time with a zone is read as people type it", () => {
  const typed = [
    "2027-01-02T13:00:00.000Z",
    "2027-01-02T13:00:00.000Z,", // Pasted from `status`.
    " 2027-01-02t13:00z ",
    "2027-01-02 13:00 UTC",
    "2027-01-02 14:00+01:00",
    "2027-01-02 14:00:00 +0100",
    "2027-01-02T14:00+01",
    "2027-01-02 8:00 -05:00",
    "2027-01-02T18:30:00,0000000+05:30",
  ];
  for (const since of typed) {
    assertEquals(periodOf({ since }), { since: new Date("2027-01-02T13:00Z") });
  }
});

Deno.test("an age counts back from now", () => {
  const typed = [
    "90m",
    "90 min",
    "1.5h",
    "1h30m",
    "1h 30m",
    "5400s",
    "90 minutes ago",
    "0.0625d",
    "1.5 Hours",
  ];
  for (const until of typed) {
    const before = Date.now();
    const time = periodOf({ until }).until!.getTime() + 90 * 60_000;
    assert(before <= time && time <= Date.now(), until);
  }
});

Deno.test("what is ambiguous or impossible is refused", () => {
  const typed = [
    ...[
      "",
      "90",
      "1M",
      "1mo",
      "5ms",
      "-5m",
      "14:00",
      "yesterday",
      "01/02/2027",
    ],
    ...[
      "2027-02-30",
      "2027-01-02 25:00",
      "2027-01-02 2:00 pm",
      "2027-01-02 14",
      "2027-01-02 14:00.5",
    ],
    ...["2027-01-02 14:00 CST", "2027-01-02 14:00+99", "1798898400", 90, null],
  ];
  for (const since of typed) {
    assertThrows(() => periodOf({ since }), TypeError, "since must be a time");
  }
  const day = { until: "2027-01-02" }; // Its start, or its end?
  assertThrows(() => periodOf(day), TypeError, "a day with a time");
  const backwards = { since: "1h", until: "2h" };
  assertThrows(() => periodOf(backwards), RangeError, "must be before until");
});
