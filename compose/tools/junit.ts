// SPDX-License-Identifier: MIT

// Reads the report that `deno test --junit-path` writes.

const ENTITIES: Record<string, string> = {
  amp: "&",
  lt: "<",
  gt: ">",
  quot: '"',
  apos: "'",
};

/** A test that was skipped counts as failed. */
export function resultsIn(xml: string): { passed: number; failed: string[] } {
  const cases = xml.split("<testcase ").slice(1);
  const failed = cases.filter((each) => /<(failure|error|skipped)\b/.test(each))
    .map((each) => each.match(/name="([^"]*)"/)![1])
    .map((name) =>
      name.replace(/&(\w+);/g, (all, word) => ENTITIES[word] ?? all)
    );
  return { passed: cases.length - failed.length, failed };
}
