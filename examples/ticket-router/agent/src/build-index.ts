// Embeds the solved tickets into index.json.
import { writeFileSync } from "node:fs";
import { beside, read, type Solved } from "./files.js";
import { embed } from "./models.js";

const solved: Omit<Solved, "vector">[] = JSON.parse(read("solved.json"));
const vectors = await embed(solved.map((each) => each.text));
writeFileSync(beside("index.json"), JSON.stringify(solved.map((each, i) => ({ ...each, vector: vectors[i] }))));
