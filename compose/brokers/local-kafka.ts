// SPDX-License-Identifier: MIT

// Apache Kafka from its own jars, as a KRaft node.

import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parseEnv } from "node:util";
import { ROOT } from "../paths.ts";
import { javaFor } from "./java.ts";
import type { Instance, Launch } from "./kinds.ts";
import { execute } from "./processes.ts";

export async function prepareKafka(
  { folder, port, secondPort, settings }: Instance,
): Promise<Launch[]> {
  const small = ["-Xmx256m", "-XX:TieredStopAtLevel=1"];
  const java = await javaFor("kafka", ...settings ? small : ["-Xmx768m"]);
  const shared = parseEnv(
    readFileSync(join(ROOT, "compose/kafka.env"), "utf8"),
  );
  const all = {
    ...Object.fromEntries(
      Object.entries(shared).map(([name, value]) => [
        name.slice(6).toLowerCase().replaceAll("_", "."),
        value,
      ]),
    ),
    "listeners":
      `PLAINTEXT://127.0.0.1:${port},CONTROLLER://127.0.0.1:${secondPort}`,
    "advertised.listeners": `PLAINTEXT://127.0.0.1:${port}`,
    "controller.quorum.voters": `1@127.0.0.1:${secondPort}`,
    "log.dirs": "data",
    ...settings,
  };
  const lines = Object.entries(all).map((pair) => pair.join("="));
  writeFileSync(join(folder, "server.properties"), lines.join("\n"));

  await execute([
    ...java,
    "kafka.tools.StorageTool",
    "format",
    "--ignore-formatted",
    "--cluster-id=aGFuZGxlci10aHJvd3MtMQ",
    "--config=server.properties",
  ], { cwd: folder });
  return [{ command: [...java, "kafka.Kafka", "server.properties"] }];
}
