// SPDX-License-Identifier: MIT

// Stands in for the part of @std/cli that we call. See ../jsr.ts.

export interface ParseOptions {
  string?: readonly string[];
  boolean?: readonly string[];
  unknown?: (arg: string, key?: string, value?: unknown) => unknown;
}

export function parseArgs(
  args: readonly string[],
  { string = [], boolean = [], unknown }: ParseOptions = {},
): Record<string, unknown> {
  const result: Record<string, unknown> = { _: [] };
  for (const name of boolean) result[name] = false;
  for (let i = 0; i < args.length; i++) {
    const [, name, value] = args[i].match(/^(?:--|-(?=.$))(.+?)(?:=(.*))?$/s) ??
      [];
    if (boolean.includes(name)) result[name] = value !== "false";
    else if (!string.includes(name)) unknown?.(args[i]);
    else if (value !== undefined) result[name] = value;
    // The next word is no value if it is empty, or starts with a dash.
    else result[name] = /^[^-]/.test(args[i + 1] ?? "") ? args[++i] : "";
  }
  return result;
}
