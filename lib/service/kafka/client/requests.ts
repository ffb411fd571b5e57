// SPDX-License-Identifier: MIT

// How our own clients read Kafka's answers, where kafkajs 2.2.4 gets it wrong.

// deno-lint-ignore-file no-explicit-any -- Its insides have no types.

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
      nameTheTopic(error, apiName, data);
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
function nameTheTopic(error: unknown, api: string, data: object): void {
  const failed = (part: any): unknown =>
    part?.errorCode || part?.topicErrorCode || part?.partitions?.some(failed);
  const part = Object(Object.values(data).flat().find(failed));
  const topic = part.topic ?? part.topicName ?? part.resourceName;
  const root = rootOf(error);
  if (part.errorMessage) root.message = part.errorMessage;
  if (topic) root.message += ` (${api} on ${topic})`;
}
