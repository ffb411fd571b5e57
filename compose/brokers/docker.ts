// SPDX-License-Identifier: MIT

import { createHash } from "node:crypto";
import { join } from "node:path";
import { ROOT } from "../paths.ts";
import type { Instance } from "./kinds.ts";
import { execute } from "./processes.ts";

/** An engine that is shutting down may never answer. */
export function engineRuns(): Promise<boolean> {
  const signal = AbortSignal.timeout(15_000);
  return execute(["docker", "compose", "ls"], { signal })
    .then(() => true, () => false);
}

export async function compose(
  instance: Instance,
  ...args: string[]
): Promise<void> {
  const { broker, folder, port, secondPort } = instance;
  // Named for its folder, so that one checkout never stops another's broker.
  const hash = createHash("sha256").update(folder).digest("hex").slice(0, 8);
  const { success } = await new Deno.Command("docker", {
    args: [
      "compose",
      `--file=${join(ROOT, "compose", `${broker}.yaml`)}`,
      `--project-name=handler-throws-${broker}-${hash}`,
      ...args,
    ],
    env: { BROKER_PORT: `${port}`, SECOND_PORT: `${secondPort}` },
  }).spawn().status;
  if (!success) throw new Error(`docker compose ${args[0]} failed`);
}
