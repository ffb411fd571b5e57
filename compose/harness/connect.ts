// SPDX-License-Identifier: MIT

import type {
  KafkaName,
  KafkaOptions,
} from "../../lib/service/kafka/transport.ts";
import type { RabbitMqOptions } from "../../lib/service/rabbitmq/transport.ts";
import type { EmbeddedOptions } from "../../lib/service/embedded/transport.ts";
import type { Transport } from "../../lib/service/transport/contract.ts";

export type Kind = keyof typeof MODULES;
export type Options = Partial<KafkaOptions & RabbitMqOptions & EmbeddedOptions>;

const MODULES = {
  kafka: () => import("../../lib/service/kafka/transport.ts"),
  rabbitmq: () => import("../../lib/service/rabbitmq/transport.ts"),
  embedded: () => import("../../lib/service/embedded/transport.ts"),
};

export async function connectTo(
  transport: Kind,
  options: Options,
): Promise<Transport<KafkaName>> {
  return (await MODULES[transport]()).connect(options as Required<Options>);
}
