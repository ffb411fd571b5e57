// SPDX-License-Identifier: MIT

// A DLQ is named for its group, so a call that names the wrong topic finds it
// all the same. This keeps a call to the letters of the topic that it named.

import { hasCode } from "../../../kafka.ts";
import { asText, type Envelope } from "../../envelope.ts";
import { dlqOf } from "../../transport/contract.ts";
import type { Named } from "../../transport/options.ts";
import type { Connection } from "../client/connection.ts";
import { LastingError } from "../client/errors.ts";
import { isRetryTopic } from "../receive/retry-topics.ts";
import { describeGroup } from "./group.ts";

const UNKNOWN = "an unknown topic (start the group's receiver to tell which)";

export class Origins {
  readonly #kafka: Connection;
  readonly #named: Named & { group: string };
  readonly #call: "look" | "remove";
  /** The topics of the letters that it has seen. */
  readonly #seen = new Set<string>();
  #othersSaid = 0;
  #sources?: Promise<string[]>;

  constructor(
    kafka: Connection,
    named: Named & { group: string },
    call: "look" | "remove",
  ) {
    this.#kafka = kafka;
    this.#named = named;
    this.#call = call;
  }

  /** Whether the letter is from the topic that was named. */
  async admits({ headers }: Envelope): Promise<boolean> {
    const origin = asText(headers.OriginalTopic ?? "") || await this.#guess();
    const admitted = origin === this.#named.topic;
    if (admitted || this.#seen.size < 10) this.#seen.add(origin);
    return admitted;
  }

  /** After the letters: refuses a wrong name, or says what was left out. */
  async conclude(): Promise<void> {
    const { topic, group, log } = this.#named;
    const others = [...this.#seen].filter((origin) => origin !== topic);
    const found = `${dlqOf(group)} has letters from ${others.join(" and ")}`;
    if (!this.#seen.has(topic) && !(await this.#read()).includes(topic)) {
      if (others.length === 0) return await this.checkReadsNoOther();
      throw new LastingError(`${found}, and none from ${topic}`);
    }
    if (others.length === this.#othersSaid) return;
    this.#othersSaid = others.length;
    log.warn(`${found}, which this call leaves out`);
  }

  /** A replay goes to the group, whichever topic's handler that has by now. */
  async checkReadsNoOther(): Promise<void> {
    const { topic, group } = this.#named;
    const sources = await this.#read();
    const others = sources.filter((name) => name !== topic).join(" and ");
    if (!others) return;
    throw new LastingError(
      sources.includes(topic)
        ? `the group ${group} has read ${others} as well as ${topic}: ` +
          `replay while only a receiver for ${topic} is running`
        : `the group ${group} reads ${others}, and not ${topic}`,
    );
  }

  /** Another tool's letter may not say. It is from what the group reads. */
  async #guess(): Promise<string> {
    const { topic, group } = this.#named;
    const sources = await this.#read();
    if (sources.length === 1) return sources[0];
    return topic === group || this.#call === "look" ? topic : UNKNOWN;
  }

  /** What the members read, or else what the group has offsets for. */
  #read(): Promise<string[]> {
    const { group, signal } = this.#named;
    return this.#sources ??= describeGroup(this.#kafka, group, signal).then(
      ({ members, commits }) => {
        const live = members.flat();
        const all = live.length > 0 ? live : commits.map(({ topic }) => topic);
        return [...new Set(all)].filter((name) => !isRetryTopic(group, name));
      },
      // Only `status` needs an ACL on the group.
      (error) => hasCode(error, /AUTHORIZATION/) ? [] : Promise.reject(error),
    );
  }
}
