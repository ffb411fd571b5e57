// SPDX-License-Identifier: MIT

// How our own clients read Kafka's answers, where kafkajs 2.2.4 gets it wrong.

// deno-lint-ignore-file no-explicit-any -- Its insides have no types.

import { Cursor } from "./cursor.ts";
import { rootOf } from "./errors.ts";
import { decodeFetch } from "./fetch-response.ts";

/** A request, and how to read the answer. */
export interface Call {
  request: { apiName: string; apiVersion: number; encode(): Promise<any> };
  response?: { decode(bytes: any): unknown; parse(data: any): unknown };
}

export function corrected(call: Call): Call {
  const { request, response } = call;
  if (!response) return call;
  const { apiName, apiVersion } = request;
  const decode: typeof response.decode = apiName === "Fetch" && apiVersion >= 4
    ? (bytes) => decodeFetch(bytes, apiVersion)
    : response.decode;

  async function parse(data: any): Promise<unknown> {
    try {
      return await response!.parse(data);
    } catch (error) {
      // Listing would fail while any partition of any topic has no leader.
      if (await listsAllTopics(request)) return data;
      const root = rootOf(error);
      root.message = await inFull(root, request, data);
      throw error;
    }
  }
  return { ...call, response: { decode, parse } };
}

async function listsAllTopics(request: Call["request"]): Promise<boolean> {
  if (request.apiName !== "Metadata") return false;
  const topicsNamed = (await request.encode()).buffer.readInt32BE(0);
  return topicsNamed <= 0;
}

/** kafkajs leaves out the broker's own words, and what they were about. */
async function inFull(
  { type, message }: ReturnType<typeof rootOf>,
  request: Call["request"],
  data: object,
): Promise<string> {
  if (type === "GROUP_AUTHORIZATION_FAILED") {
    const group = await groupOf(request);
    return `this user lacks the Read ACL on the consumer group ${group}`;
  }
  if (type === "INCONSISTENT_GROUP_PROTOCOL") {
    return "another kind of client is still in the consumer group " +
      `${await groupOf(request)}, and shares no partition assigner with ` +
      "kafkajs. Stop every such client first, and the group's offsets carry " +
      "over; or give this receiver a group of its own";
  }
  const failed = (part: any): unknown =>
    part?.errorCode || part?.topicErrorCode || part?.partitions?.some(failed);
  const part = Object(Object.values(data).flat().find(failed));
  const topic = part.topic ?? part.topicName ?? part.resourceName;
  const text = part.errorMessage || message;
  return topic ? `${text} (${request.apiName} on ${topic})` : text;
}

/** A request about a group begins with its name, or with a list of names. */
async function groupOf({ apiName, encode }: Call["request"]): Promise<string> {
  const body = new Cursor((await encode()).buffer);
  if (apiName === "DescribeGroups") body.skip(4);
  return body.text(body.int16());
}
