import { readFileSync } from "node:fs";

export type Solved = { text: string; queue: string; vector: number[] };

export const beside = (name: string) => new URL(`../${name}`, import.meta.url);
export const read = (name: string) => readFileSync(beside(name), "utf8");
