// SPDX-License-Identifier: MIT

import { dirname, join } from "node:path";

export const ROOT: string = dirname(import.meta.dirname!);
export const CACHE: string = join(ROOT, ".cache");
