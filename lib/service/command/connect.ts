// SPDX-License-Identifier: MIT

// Connects as the environment and --config say.

import { readFile } from "node:fs/promises";
import { pathToFileURL } from "node:url";
import type { KafkaName } from "../kafka/transport.ts";
import { errorText } from "../report.ts";
import type { Transport } from "../transport/contract.ts";
import { kafkaAddress, rabbitmqAddress, UsageError } from "./address.ts";
import type { Request } from "./request.ts";

/** Only the client that is needed is loaded. The file's address comes first. */
export async function connectFor(
  { broker, config }: Request,
): Promise<Transport<KafkaName>> {
  const options = config ? await optionsIn(config) : {};
  try {
    if (broker === "kafka") {
      const address = "brokers" in options ? { brokers: [] } : kafkaAddress();
      const { connect } = await import("../kafka/transport.ts");
      return await connect({ ...address, ...options });
    }
    const address = "url" in options ? { url: "" } : rabbitmqAddress();
    const { connect } = await import("../rabbitmq/transport.ts");
    return await connect({ ...address, ...options });
  } catch (error) {
    const wrongOption = error instanceof TypeError ||
      error instanceof RangeError;
    if (!config || !wrongOption) throw error;
    throw new UsageError(`${config}: ${error.message}`);
  }
}

async function optionsIn(file: string): Promise<object> {
  const bytes = await contentsOf("--config", file);
  const options = /\.m?[jt]s$/.test(file)
    ? (await import(pathToFileURL(file).href)).default
    : parsed(file, new TextDecoder().decode(bytes));
  if (options?.constructor === Object) return options;
  throw new UsageError(`${file} must give an object of connect's options`);
}

function parsed(file: string, json: string): unknown {
  try {
    return JSON.parse(json);
  } catch (error) {
    // Not the parser's own words, which may quote a password.
    const place = errorText(error).match(/ at position \d+[^"]*$/)?.[0] ?? "";
    throw new UsageError(`${file} is not valid JSON${place}`);
  }
}

export function contentsOf(flag: string, file: string): Promise<Uint8Array> {
  return readFile(file).catch((error) => {
    throw new UsageError(`can't read ${flag} ${file}: ${errorText(error)}`);
  });
}
