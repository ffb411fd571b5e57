// SPDX-License-Identifier: MIT

// A subscription's status, to be read at a glance.

import { plainText } from "../report.ts";
import type {
  Counts,
  LetterGroup,
  Matches,
  Status,
} from "../transport/contract.ts";

const GROUPS_SHOWN = 20;
const UNITS = { d: 86_400_000, h: 3_600_000, min: 60_000, s: 1000 };

const counted = (count: number): string => count.toLocaleString("en");
const row = (count: number, text: string): string =>
  `${counted(count).padStart(9)}  ${text}`;

export const matchesText = ({ matched, total }: Matches): string =>
  `${counted(matched)} of ${counted(total)} matched`;

export interface Names {
  broker: string;
  topic: string;
  dlq: string;
}

/** It takes the bare counts too, for when the letters could not be read. */
export function statusText(
  status: Counts | Status,
  names: Names,
  matches?: Matches,
): string {
  const { waiting, delaysGuessed, letters } = status;
  const groups = "groups" in status ? status.groups : [];
  const total = waiting.reduce((sum, { count }) => sum + count, 0);
  const guess = delaysGuessed ? " (delays guessed: see --delays)" : "";
  const inDlq = letters === undefined ? "unknown" : counted(letters);
  return [
    backlogLine(status, names),
    `Receivers: ${counted(status.source.receivers)}`,
    `Waiting for a retry: ${counted(total)}${guess}`,
    ...waiting.map(({ delay, count }) => row(count, waitText(delay))),
    `Dead letters: ${matches ? matchesText(matches) : inDlq} (in ${names.dlq})`,
    ...groupsText(groups),
  ].map(plainText).join("\n");
}

export function groupsText(groups: LetterGroup[]): string[] {
  const unshown = groups.length - GROUPS_SHOWN;
  return [
    ...groups.slice(0, GROUPS_SHOWN).flatMap(groupLines),
    ...unshown > 0
      ? [`and ${unshown} smaller groups, which status --json shows`]
      : [],
  ];
}

function backlogLine({ source }: Counts, { broker, topic }: Names): string {
  const { backlog, receivers } = source;
  const mayHoldMore = broker === "rabbitmq" && receivers > 0;
  const held = mayHoldMore ? ", besides what receivers hold" : "";
  return `Backlog: ${counted(backlog)} (in ${topic}${held})`;
}

function waitText(delay: number): string {
  if (delay === 0) return "no delay (replays)";
  const [unit, ms] = Object.entries(UNITS).find(([, ms]) => delay % ms === 0) ??
    ["ms", 1];
  return `after ${delay / ms} ${unit}`;
}

function groupLines(
  { count, reason, error, first, last }: LetterGroup,
): string[] {
  const title = error ? `${reason}: ${error}` : reason;
  const times = first ? [`${" ".repeat(11)}first ${first}, last ${last}`] : [];
  return [row(count, title), ...times];
}
