// SPDX-License-Identifier: MIT

const MODULES = {
  kafka: () => import("../../kafka/transport.ts"),
  rabbitmq: () => import("../../rabbitmq/transport.ts"),
  embedded: () => import("../../lib/embedded/transport.ts"),
};

export async function connectTo(transport, options) {
  return (await MODULES[transport]()).connect(options);
}
