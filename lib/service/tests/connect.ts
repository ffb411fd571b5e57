// SPDX-License-Identifier: MIT

import type { KafkaName, KafkaOptions } from "../kafka/transport.ts";
import type { RabbitMqOptions } from "../rabbitmq/transport.ts";
import type { EmbeddedOptions } from "../embedded/transport.ts";
import type { Transport } from "../transport/contract.ts";

export type Kind = keyof typeof MODULES;
export type Options = Partial<KafkaOptions & RabbitMqOptions & EmbeddedOptions>;

const MODULES = {
  kafka: () => import("../kafka/transport.ts"),
  rabbitmq: () => import("../rabbitmq/transport.ts"),
  embedded: () => import("../embedded/transport.ts"),
};

export async function connectTo(
  transport: Kind,
  options: Options,
): Promise<Transport<KafkaName>> {
  return (await MODULES[transport]()).connect(options as Required<Options>);
}
