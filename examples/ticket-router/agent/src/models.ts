import { AzureOpenAI } from "openai";

const CHAT = "gpt-6.2-sol";
const EMBEDDINGS = "text-embedding-3-small";
const client = new AzureOpenAI();

export async function embed(input: string[]): Promise<number[][]> {
  const reply = await client.embeddings.create({ model: EMBEDDINGS, input, encoding_format: "float" });
  return reply.data.map((item) => item.embedding);
}

export async function ask(system: string, user: string): Promise<string> {
  const reply = await client.chat.completions.create({
    model: CHAT,
    max_completion_tokens: 2000,
    messages: [
      { role: "system", content: system },
      { role: "user", content: user },
    ],
  });
  return reply.choices[0].message.content ?? "";
}
