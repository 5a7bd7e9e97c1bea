// Hands a part of each task on to the writer.
import { Home, type Run } from "handseal";

const client = await (await Home.open()).agent("researcher").connect();
await client.serve(async (run: Run) => {
  await client.event("task.taken", { from: run.sender });
  const { reply, reasons } = await client.send("writer", "Read the notes", { handoff: true });
  const quoted = reply?.match(/Sales rose by \d+%/)?.[0];
  if (!quoted) throw new Error(`the writer gave ${reply ?? JSON.stringify(reasons)}`);
  return `In short: ${quoted}.`;
});
console.log("ready");
