// SPDX-License-Identifier: MIT

import { plainText } from "../lib/service/report.ts";

/** The names on the command line, each of which must be one of `choices`. */
export function choose<Name extends string>(
  task: string,
  choices: readonly Name[],
): Name[] {
  const given = Deno.args.filter((arg) => arg !== "--");
  const usage = `deno task ${task} [${choices.join(" | ")}]…`;
  if (given.includes("--help") || given.includes("-h")) {
    console.log(usage);
    Deno.exit(0);
  }
  const names = given.map((arg) => arg.toLowerCase() as Name);
  const unknown = names.find((name) => !choices.includes(name));
  if (unknown === undefined) return [...new Set(names)];
  console.error(`unknown argument ${plainText(unknown)}. Use: ${usage}`);
  Deno.exit(2);
}
