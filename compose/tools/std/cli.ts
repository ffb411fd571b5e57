// SPDX-License-Identifier: MIT

// Stands in for the part of @std/cli that we call. See ../jsr.ts.

import { parseArgs as tokenize } from "node:util";

export interface ParseOptions {
  string?: readonly string[];
  boolean?: readonly string[];
  unknown?: (arg: string, key?: string, value?: unknown) => unknown;
}

export function parseArgs(
  args: readonly string[],
  { string = [], boolean = [], unknown }: ParseOptions = {},
): Record<string, unknown> {
  const options = Object.fromEntries(
    string.map((name) => [name, { type: "string" as const }]),
  );
  const { tokens } = tokenize({
    args: [...args],
    options,
    strict: false,
    tokens: true,
  });
  const result: Record<string, unknown> = { _: [] };
  for (const name of boolean) result[name] = false;
  for (const token of tokens) {
    if (token.kind === "option" && string.includes(token.name)) {
      result[token.name] = token.value ?? "";
    } else if (token.kind === "option" && boolean.includes(token.name)) {
      result[token.name] = token.value !== "false";
    } else unknown?.(args[token.index]);
  }
  return result;
}
