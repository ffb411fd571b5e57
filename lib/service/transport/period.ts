// SPDX-License-Identifier: MIT

// Reads `since` and `until`, as people type them.

import { wrong } from "./options.ts";

export interface Period {
  since?: Date;
  until?: Date;
  /** What to tell the caller, if a time had no zone. */
  assumed?: string;
}

type End = "since" | "until";

const FORMS = "a time such as 2027-01-02 14:00 or 2027-01-02T13:00Z, " +
  "or an age such as 90m";
const UNITS = {
  s: 1000,
  m: 60_000,
  h: 3_600_000,
  d: 86_400_000,
  w: 604_800_000,
};
const AGE_PART =
  /(\d+(?:\.\d+)?) *(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)(?![a-z]) */gi;
const MAY_BE_MONTHS = /\d *M(?![A-Za-z])/;
const TIME =
  /^(\d{4}-\d\d-\d\d)(?:(?:T| +)(\d\d?:\d\d)(?:(:\d\d)([.,]\d+)?)? *(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?)?$/;

export function periodOf(given: Partial<Record<End, unknown>>): Period {
  const period: Period = {};
  const notes: string[] = [];
  for (const end of ["since", "until"] as const) {
    if (!(end in given)) continue;
    const value = given[end];
    const time = typeof value === "string" ? read(end, value, notes) : value;
    if (!Object(time).toJSON?.()) throw wrong(end, FORMS, value);
    period[end] = time as Date;
  }
  const { since, until } = period;
  if (since && until && since > until) {
    throw new RangeError(
      `since must be before until: got ${since.toJSON()} and ${until.toJSON()}`,
    );
  }
  if (notes.length === 0) return period;
  const { timeZone } = Intl.DateTimeFormat().resolvedOptions();
  const times = notes.join(", ");
  const assumed = `assumed this machine's zone, ${timeZone}: ${times}`;
  return { ...period, assumed };
}

function read(end: End, typed: string, notes: string[]): Date | undefined {
  const text = typed.trim().replace(/(,| ago)$/, ""); // `status` prints a comma.
  if (text === "now") return new Date();
  if (MAY_BE_MONTHS.test(text)) return;
  if (text && !text.replace(AGE_PART, "")) return ago(text);

  const [, day, minute, second = ":00", fraction = "", zone] =
    text.toUpperCase().match(TIME) ?? [];
  if (!day) return;
  if (!minute && end === "until") {
    throw wrong(end, "a day with a time, such as 23:59:59", typed);
  }
  const clock = `${day}T${(minute ?? "0:00").padStart(5, "0")}${second}`;
  // Date would take 30 February for a day in March.
  if (!new Date(`${clock}Z`).toJSON()?.startsWith(clock)) return;
  const exact = clock + fraction.replace(",", ".");
  if (zone) return new Date(exact + offsetOf(zone));

  const time = new Date(exact);
  if (!comesOnce(time, clock)) {
    throw wrong(end, "given with its zone, as the clocks change then", typed);
  }
  notes.push(`${end} ${time.toJSON()}`);
  return time;
}

function ago(age: string): Date {
  let ms = 0;
  for (const [, count, unit] of age.matchAll(AGE_PART)) {
    ms += Number(count) * UNITS[unit[0].toLowerCase() as keyof typeof UNITS];
  }
  return new Date(Date.now() - ms);
}

function offsetOf(zone: string): string {
  const [, hours, minutes = "00"] = zone.match(/([+-]\d\d):?(\d\d)?/) ?? [];
  return hours ? `${hours}:${minutes}` : "Z";
}

/** When the clocks change, a local time is skipped or comes twice. */
function comesOnce(time: Date, clock: string): boolean {
  const offsetAt = (ms: number): number =>
    new Date(ms).getTimezoneOffset() * UNITS.m;
  const nearby = new Set([+time - UNITS.d, +time + UNITS.d].map(offsetAt));
  const asUtc = Date.parse(`${clock}Z`);
  return [...nearby].filter((ms) => offsetAt(asUtc + ms) === ms).length === 1;
}
