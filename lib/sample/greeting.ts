// SPDX-License-Identifier: MIT

export interface Greeting {
  number: number;
  greeting: string;
}

/** Reads a greeting, or throws an error that says what is wrong with it. */
export function parse(body: Uint8Array): Greeting {
  if (body.length === 0) throw new Error("the body is empty");
  const text = new TextDecoder("utf-8", { fatal: true }).decode(body);
  const { number, greeting } = JSON.parse(text) ?? {};
  if (!Number.isInteger(number)) throw wrong("number", "an integer", number);
  if (typeof greeting !== "string") throw wrong("greeting", "text", greeting);
  return { number, greeting };
}

function wrong(field: string, kind: string, value: unknown): Error {
  const got = JSON.stringify(value) ?? "nothing";
  return new Error(`the field '${field}' must be ${kind}: got ${got}`);
}
