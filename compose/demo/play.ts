// SPDX-License-Identifier: MIT

// Plays one sample: its three scripts, on a throwaway topic.

import { sleep } from "../../lib/service/transport/session.ts";
import { deleteTopic, throwawayName } from "../brokers/clients.ts";
import type { Broker } from "../brokers/kinds.ts";
import { argumentsOf, type Line, Script } from "./script.ts";
import { COUNT, DELAYS, type Sample, type Transcript } from "./story.ts";

export type Stage = Broker | "embedded";
type Role = keyof Transcript;

/** A throwaway topic on which a sample's scripts can be run. */
export interface Scene extends AsyncDisposable {
  topic: string;
  start(role: Role, ...args: string[]): Script;
}

export async function setScene(
  stage: Stage,
  sample: Sample,
  onLine?: (role: Role, line: Line) => void,
): Promise<Scene> {
  const topic = throwawayName("demo");
  const folder = stage === "embedded" ? await Deno.makeTempDir() : "";
  const scripts: Script[] = [];
  return {
    topic,
    start(role, ...args) {
      const options = { onLine: (line: Line) => onLine?.(role, line) };
      const flags = ["--topic", topic, ...args];
      // A sender ends by itself, which it can't while it listens to its input.
      const run = role === "send" ? runToItsEnd : Script.run;
      const script = stage === "embedded"
        ? run([
          "--allow-env=QUEUE_*",
          "--allow-read",
          "--allow-write",
          "compose/demo/embedded.ts",
          ...flags,
        ], {
          ...options,
          env: {
            QUEUE_FILE: `${folder}/queue.db`,
            QUEUE_PART: `${sample}:${role}`,
          },
        })
        : run(
          [...argumentsOf(`${stage}:${sample}:${role}`), ...flags],
          options,
        );
      scripts.push(script);
      return script;
    },
    async [Symbol.asyncDispose]() {
      await Promise.all(scripts.map((script) => script[Symbol.asyncDispose]()));
      if (stage === "embedded") return Deno.remove(folder, { recursive: true });
      await deleteTopic(stage, topic, DELAYS);
    },
  };
}

const runToItsEnd: typeof Script.run = (args, options) =>
  new Script(["run", ...args], options);

export async function play(
  scene: Scene,
  sample: Sample,
  signal: AbortSignal = new AbortController().signal,
): Promise<Transcript> {
  const [receive, dlq] = [scene.start("receive"), scene.start("dlq")];
  signal.addEventListener("abort", () => [receive.stop(), dlq.stop()]);
  await Promise.all([receive.prints(/^waiting/), dlq.prints(/^waiting/)]);

  const send = scene.start("send", "--count", `${COUNT}`);
  await send.prints(/^sent/, COUNT);
  await receive.prints(/^(handled|rejected)/, COUNT, 30_000);
  if (sample === "reject") await dlq.prints(/^dead letter/, 1, 30_000);
  await sleep(300); // Time for anything that should not happen.

  const codes = await Promise.all([send.exited, receive.stop(), dlq.stop()]);
  if (codes.some(Boolean)) throw new Error(`the exit codes were ${codes}`);
  return { send: send.lines, receive: receive.lines, dlq: dlq.lines };
}
