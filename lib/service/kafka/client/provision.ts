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
import { errorText } from "../../report.ts";
import { explain, LastingError } from "./errors.ts";

interface Wanted {
  topic: string;
  replicas: number;
  settings: Settings;
}

/** A setting's value, or nothing, to leave it to the host. */
type Choice = string | number | undefined;

const SETTING_REFUSED = /POLICY|INVALID_CONFIG/;
const IN_SYNC = "min.insync.replicas";
const SET_ON_TOPIC = 1;

export async function provision(
  admin: Admin,
  source: string,
  copies: string[],
): Promise<void> {
  const lacking: string[] = [];
  let refusal: (topics: string[]) => Error;
  await declare(admin, source, copies, async (_, topic, replicas, settings) => {
    const wanted = { topic, replicas, settings };
    try {
      await createAsAllowed(admin, wanted, source);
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
  const choices = topic === source
    ? choicesForSource(wanted)
    : choicesForCopies(wanted, await entriesOf(admin, source));
  for (const settings of combinations(choices).slice(1)) {
    if (!await refusalOf(settings)) return;
  }
  throw refusal;
}

/** A source has no original to match, so the host's own values will do. */
function choicesForSource({ settings }: Wanted): Record<string, Choice[]> {
  const { "cleanup.policy": policy, ...rest } = settings;
  const optional = Object.entries(rest)
    .map(([name, value]) => [name, [value, undefined]]);
  return { "cleanup.policy": [policy], ...Object.fromEntries(optional) };
}

/** The best comes first. With any of them a copy is as safe as its original. */
function choicesForCopies(
  { topic, replicas, settings }: Wanted,
  source: Map<string, ConfigEntries>,
): Record<string, Choice[]> {
  const valueOf = (name: string): number =>
    Number(source.get(name)?.configValue);
  /** The host's own value will do only where the source has that too. */
  const orHosts = (name: string): Choice[] =>
    source.get(name)?.configSource === SET_ON_TOPIC ? [] : [undefined];

  function retention(name: string, mustExceed: number): Choice[] {
    const limit = valueOf(name);
    if (limit < 0) return [-1, ...orHosts(name)];
    return limit > mustExceed ? [-1, limit, ...orHosts(name)] : [-1];
  }
  const inSync = +settings[IN_SYNC];
  const hostsWillDo = inSync === 1 || replicas === 1 ||
    source.has(IN_SYNC) && orHosts(IN_SYNC).length > 0;
  const room = +settings["max.message.bytes"];
  const size = valueOf("max.message.bytes") || 2 ** 20;
  return {
    "cleanup.policy": [settings["cleanup.policy"]],
    "retention.ms": retention("retention.ms", delayOf(topic)),
    "retention.bytes": retention("retention.bytes", 0),
    [IN_SYNC]: hostsWillDo ? [inSync, undefined] : [inSync],
    // A copy that doesn't fit is not acked, so less room loses nothing.
    "max.message.bytes": [room, size + 32_768, size, undefined],
  };
}

function combinations(choices: Record<string, Choice[]>): Settings[] {
  let all: Settings[] = [{}];
  for (const [name, values] of Object.entries(choices)) {
    all = all.flatMap((others) =>
      values.map((value) =>
        value === undefined ? others : { ...others, [name]: value }
      )
    );
  }
  return all;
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
