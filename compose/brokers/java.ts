// SPDX-License-Identifier: MIT

// Java, and Apache Kafka's own jars.

import { spawnSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { CACHE } from "../paths.ts";
import { cached, fromConda } from "./install.ts";
import { type Command, execute, onPath } from "./processes.ts";

export const KAFKA_VERSION = "4.2.1";

const ARTIFACTS = { "kafka": "kafka_2.13", "kafka-tools": "kafka-tools" };

const pomFor = (artifact: string): string =>
  `<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>local</groupId><artifactId>kafka</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>${artifact}</artifactId>
      <version>${KAFKA_VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>`;

/**
 * The command that runs a class of the broker, or of its command-line tools.
 */
export async function javaFor(
  part: keyof typeof ARTIFACTS,
  ...flags: string[]
): Promise<Command> {
  const java = await findJava();
  const jars = await cached(
    `${part}-${KAFKA_VERSION}`,
    `${part} ${KAFKA_VERSION} with Maven`,
    (into) => download(into, java, pomFor(ARTIFACTS[part])),
  );
  return [java, "-XX:+UseSerialGC", ...flags, "-cp", join(jars, "libs/*")];
}

async function findJava(): Promise<string> {
  const java = onPath("java");
  const version = java && String(spawnSync(java, ["-version"]).stderr);
  if (java && Number(version?.match(/version "(\d+)/)?.[1]) >= 17) return java;
  const conda = await fromConda("openjdk=21");
  if (conda) return join(conda, "lib/jvm/bin/java");
  throw new Error("install Docker, or micromamba, or Java 17+ and Maven");
}

async function download(
  folder: string,
  java: string,
  pom: string,
): Promise<void> {
  const installed = onPath("mvn");
  const conda = installed ? undefined : await fromConda("maven=3.9");
  const mvn = conda ? join(conda, "bin/mvn") : installed;
  if (!mvn) throw new Error("install Docker, or micromamba, or Maven");
  mkdirSync(folder);
  writeFileSync(join(folder, "pom.xml"), pom);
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
