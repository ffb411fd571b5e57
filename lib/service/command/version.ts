// SPDX-License-Identifier: MIT

/** As in deno.json, which the tarball lacks. A test holds the two together. */
export const VERSION = "0.6.0";
