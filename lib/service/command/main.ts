// SPDX-License-Identifier: MIT

// pump-dlq, the operator's command.

import { argv } from "node:process";
import { FLAGS, helpText, readArguments } from "./flags.ts";
import { BROKERS, requestOf, VERBS } from "./request.ts";
import { run } from "./run.ts";
import { carryOut } from "./verbs.ts";
import { VERSION } from "./version.ts";

const USAGE = `Usage: pump-dlq <${BROKERS.join("|")}> <${
  VERBS.join("|")
}> <topic>

  status          count the backlog, the retries, and the letters by error
  list            print the dead letters
  watch           print them, then each new one, until Ctrl-C
  replay          send them back to their subscription
  purge           discard them

${helpText(FLAGS)}`;

await run(async (signal) => {
  const { flags, words } = readArguments(argv.slice(2), FLAGS);
  if (flags.help) console.log(USAGE);
  else if (flags.version) console.log(VERSION);
  else await carryOut(requestOf(words, flags), signal);
});
