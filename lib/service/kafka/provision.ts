// SPDX-License-Identifier: MIT

// Declares topics on a cluster that someone else runs: one that caps a record's
// size, or that doesn't let us create topics at all.

import type { Admin } from "kafkajs";
import { hasCode } from "./client.ts";
import { create, declare, type Settings } from "./topics.ts";

export async function provision(
  admin: Admin,
  source: string,
  copies: string[],
): Promise<void> {
  const lacking: string[] = [];
  let wanted = "";
  await declare(admin, source, copies, async (_, topic, replicas, settings) => {
    try {
      await createWithinCap(admin, topic, replicas, settings);
    } catch (error) {
      if (!hasCode(error, /AUTHORIZATION/)) throw error;
      const listed = Object.entries(settings).map((pair) => pair.join("="));
      wanted = `replication factor ${replicas} and ${listed.join(", ")}`;
      if (topic === source) throw refusal([source, ...copies], wanted);
      lacking.push(topic);
    }
  });
  if (lacking.length > 0) throw refusal(lacking, wanted);
}

/** Asks for room to spare, then for less, and last for the broker's default. */
async function createWithinCap(
  admin: Admin,
  topic: string,
  replicas: number,
  settings: Settings,
): Promise<void> {
  const { "max.message.bytes": room, ...rest } = settings;
  const sourceLimit = Math.floor((+room - 16_384) / 2);
  for (const limit of room ? [room, sourceLimit + 32_768, sourceLimit] : []) {
    try {
      const sized = { ...rest, "max.message.bytes": limit };
      return await create(admin, topic, replicas, sized);
    } catch (error) {
      if (!hasCode(error, /POLICY|INVALID_CONFIG/)) throw error;
    }
  }
  await create(admin, topic, replicas, rest);
}

function refusal(topics: string[], wanted: string): Error {
  const text = `this user may neither see nor create ${topics.join(", ")}. ` +
    `Grant the Create ACL; or have each created with ${wanted}, ` +
    "and grant Read and Write on it";
  return Object.assign(new Error(text), { type: "TOPIC_AUTHORIZATION_FAILED" });
}
