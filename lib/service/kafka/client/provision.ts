// SPDX-License-Identifier: MIT

// Declares topics on a cluster that someone else runs: one that refuses some
// settings, or that doesn't let us create topics at all.

import type { Admin, ConfigEntries } from "kafkajs";
import {
  create,
  declare,
  delayOf,
  hasCode,
  type Settings,
} from "../../../kafka.ts";
import { errorText, type Log } from "../../report.ts";
import { explain, LastingError } from "./errors.ts";

interface Wanted {
  topic: string;
  replicas: number;
  settings: Settings;
}

const SETTING_REFUSED = /POLICY|INVALID_CONFIG/;
const SET_ON_TOPIC = 1;
const ROOM_FOR_HEADERS = 32_768;

export async function provision(
  admin: Admin,
  source: string,
  copies: string[],
  log?: Log,
): Promise<void> {
  const lacking: string[] = [];
  let refusal: (topics: string[]) => Error;
  await declare(admin, source, copies, async (_, topic, replicas, settings) => {
    const wanted = { topic, replicas, settings };
    try {
      await createAsAllowed(admin, wanted, source);
      if (topic === source) log?.info(`created the topic ${topic}`);
    } catch (error) {
      if (hasCode(error, /AUTHORIZATION/)) {
        refusal = (topics) => notPermitted(topics, wanted);
      } else if (hasCode(error, SETTING_REFUSED)) {
        refusal = (topics) => notSafe(topics, wanted, error);
      } else throw error;
      if (topic === source) throw refusal([source, ...copies]);
      lacking.push(topic);
    }
  });
  if (lacking.length > 0) throw refusal!(lacking);
}

/** A host may not say which setting it refuses, so we try each safe set. */
async function createAsAllowed(
  admin: Admin,
  wanted: Wanted,
  source: string,
): Promise<void> {
  const { topic, replicas } = wanted;
  async function refusalOf(settings: Settings): Promise<unknown> {
    try {
      await create(admin, topic, replicas, settings);
    } catch (error) {
      if (hasCode(error, SETTING_REFUSED)) return error;
      throw error;
    }
  }
  const refusal = await refusalOf(wanted.settings);
  if (!refusal) return;
  const entries = topic === source ? undefined : await entriesOf(admin, source);
  for (const settings of alternatives(wanted, entries)) {
    if (!await refusalOf(settings)) return;
  }
  throw refusal;
}

/**
 * A setting may give way to what the source has: its own value, or else the
 * host's. A copy is then as safe as its original. The best set comes first.
 */
function alternatives(
  { topic, replicas, settings }: Wanted,
  source?: Map<string, ConfigEntries>,
): Settings[] {
  function mayGiveWay(name: string): boolean {
    if (name === "cleanup.policy") return false;
    // A source has no original. A copy that doesn't fit is not acked.
    if (!source || name === "max.message.bytes") return true;
    if (name === "min.insync.replicas" && replicas === 1) return true;
    const value = Number(source.get(name)?.configValue);
    const least = name === "retention.ms" ? delayOf(topic) : 0;
    return value < 0 || value > least;
  }

  let all = [settings];
  for (const name of Object.keys(settings).filter(mayGiveWay)) {
    const { configValue, configSource } = source?.get(name) ?? {};
    const likeSource = configSource === SET_ON_TOPIC
      ? { [name]: configValue! }
      : {};
    const choices: Settings[] = [{ [name]: settings[name] }, likeSource];
    if (name === "max.message.bytes" && configValue) {
      choices.splice(1, 0, { [name]: +configValue + ROOM_FOR_HEADERS });
    }
    all = all.flatMap(({ [name]: _, ...others }) =>
      choices.map((choice) => ({ ...others, ...choice }))
    );
  }
  return all.slice(1);
}

/** With no DescribeConfigs ACL there are none. */
export async function entriesOf(
  admin: Admin,
  name: string,
): Promise<Map<string, ConfigEntries>> {
  try {
    const asked = { resources: [{ type: 2, name }], includeSynonyms: false };
    const { resources } = await admin.describeConfigs(asked);
    return new Map(resources[0].configEntries.map((e) => [e.configName, e]));
  } catch (error) {
    if (hasCode(error, /AUTHORIZATION/)) return new Map();
    throw error;
  }
}

function inWords({ replicas, settings }: Wanted): string {
  const listed = Object.entries(settings).map((pair) => pair.join("="));
  return `replication factor ${replicas} and ${listed.join(", ")}`;
}

function notPermitted(topics: string[], wanted: Wanted): Error {
  return new LastingError(
    `this user may neither see nor create ${topics.join(", ")}. ` +
      `Grant the Create ACL; or have each created with ${inWords(wanted)}, ` +
      "and grant Read and Write on it",
  );
}

function notSafe(topics: string[], wanted: Wanted, cause: unknown): Error {
  return new LastingError(
    `the host refuses settings that keep messages safe ` +
      `(${errorText(explain(cause))}). Have ${
        topics.join(", ")
      } created with ` +
      `${inWords(wanted)}, or with the nearest that the host allows`,
  );
}
