// SPDX-License-Identifier: MIT

import { ensure } from "./brokers/ensure.ts";
import { BROKERS } from "./brokers/kinds.ts";
import { choose } from "./choose.ts";

const chosen = choose("up", BROKERS);
const up = await Promise.all(
  (chosen.length > 0 ? chosen : BROKERS).map(ensure),
);
Deno.exit(up.every(Boolean) ? 0 : 1);
