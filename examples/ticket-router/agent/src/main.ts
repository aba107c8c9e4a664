// Reads one ticket as JSON from standard input, and prints its queue as the last line.
import { json } from "node:stream/consumers";
import { read, type Solved } from "./files.js";
import { ask, embed } from "./models.js";

async function planOf(customer: string): Promise<string> {
  const reply = await fetch(`${process.env.CRM_URL}/customers/${encodeURIComponent(customer)}`, {
    headers: { authorization: `Bearer ${process.env.CRM_TOKEN}` },
  });
  return reply.ok ? (await reply.json()).plan : "unknown";
}

async function similarTo(text: string): Promise<Solved[]> {
  const [vector] = await embed([text]);
  const closeness = (each: Solved) => each.vector.reduce((sum, value, i) => sum + value * vector[i], 0);
  const index: Solved[] = JSON.parse(read("index.json"));
  return index.sort((a, b) => closeness(b) - closeness(a)).slice(0, 3);
}

const ticket = (await json(process.stdin)) as { Customer: string; Subject: string; Body: string };
const text = `${ticket.Subject}\n${ticket.Body}`;
const [plan, similar] = await Promise.all([planOf(ticket.Customer), similarTo(text)]);
console.log(`Customer ${ticket.Customer} is on the ${plan} plan.`);

const examples = similar.map((each) => `${each.queue}: ${each.text}`).join("\n");
const queue = await ask(read("prompt.md"), `Solved tickets:\n${examples}\n\nPlan: ${plan}\nTicket: ${text}`);
console.log(JSON.stringify({ queue: queue.trim().toLowerCase() }));
