// SPDX-License-Identifier: MIT

// Apache Kafka from its own jars, as one KRaft node.

import { spawnSync } from "node:child_process";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { parseEnv } from "node:util";
import { CACHE, ROOT } from "../paths.ts";
import { cached, fromConda } from "./install.ts";
import type { Instance, Launch } from "./instance.ts";
import { execute, onPath } from "./processes.ts";

export const KAFKA_VERSION = "4.2.1";

const POM = `<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>local</groupId><artifactId>kafka</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId>
      <version>${KAFKA_VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>`;

export async function prepareKafka(
  { folder, port, secondPort }: Instance,
): Promise<Launch[]> {
  const java = await findJava();
  const jars = await cached(
    `kafka-${KAFKA_VERSION}`,
    `Kafka ${KAFKA_VERSION} with Maven`,
    (into) => download(into, java),
  );

  const shared = parseEnv(
    readFileSync(join(ROOT, "compose/kafka.env"), "utf8"),
  );
  const settings = [
    ...Object.entries(shared).map(([name, value]) =>
      `${name.slice(6).toLowerCase().replaceAll("_", ".")}=${value}`
    ),
    `listeners=PLAINTEXT://127.0.0.1:${port},CONTROLLER://127.0.0.1:${secondPort}`,
    `advertised.listeners=PLAINTEXT://127.0.0.1:${port}`,
    `controller.quorum.voters=1@127.0.0.1:${secondPort}`,
    "log.dirs=data",
  ];
  writeFileSync(join(folder, "server.properties"), settings.join("\n"));

  const jvm = ["-Xmx768m", "-XX:+UseSerialGC", "-cp", join(jars, "libs/*")];
  await execute([
    java,
    ...jvm,
    "kafka.tools.StorageTool",
    "format",
    "--ignore-formatted",
    "--cluster-id=aGFuZGxlci10aHJvd3MtMQ",
    "--config=server.properties",
  ], { cwd: folder });
  return [{ command: [java, ...jvm, "kafka.Kafka", "server.properties"] }];
}

async function findJava(): Promise<string> {
  const java = onPath("java");
  const version = java && String(spawnSync(java, ["-version"]).stderr);
  if (java && Number(version?.match(/version "(\d+)/)?.[1]) >= 17) return java;
  const conda = await fromConda("openjdk=21");
  if (conda) return join(conda, "lib/jvm/bin/java");
  throw new Error("install Docker, or micromamba, or Java 17+ and Maven");
}

async function download(folder: string, java: string): Promise<void> {
  const installed = onPath("mvn");
  const conda = installed ? undefined : await fromConda("maven=3.9");
  const mvn = conda ? join(conda, "bin/mvn") : installed;
  if (!mvn) throw new Error("install Docker, or micromamba, or Maven");
  mkdirSync(folder);
  writeFileSync(join(folder, "pom.xml"), POM);
  await execute([
    mvn,
    "--batch-mode",
    "--quiet",
    `-Dmaven.repo.local=${join(CACHE, "maven")}`,
    "-DoutputDirectory=libs",
    "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies",
  ], {
    cwd: folder,
    env: java !== onPath("java") ? { JAVA_HOME: dirname(dirname(java)) } : {},
  });
}
