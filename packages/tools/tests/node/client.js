// Uses a server through the official client, and prints what it saw. Takes a URL or a command.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [target, ...args] = process.argv.slice(2);
const requestInit = { headers: { Authorization: "Bearer open-sesame" } };
const client = new Client({ name: "test", version: "1" });
await client.connect(
  target.startsWith("http")
    ? new StreamableHTTPClientTransport(new URL(target), { requestInit })
    : new StdioClientTransport({ command: target, args }),
);

const progress = [];
const call = (name, given) =>
  client.callTool({ name, arguments: given }, { onprogress: (step) => progress.push(step.message) });
const seen = {
  tools: (await client.listTools()).tools.map((tool) => tool.name),
  sum: await call("add", { a: 2, b: 3 }),
  invalid: await call("add", { a: "two" }),
  picture: await call("draw", {}),
  answer: await call("helper", { task: "Hi" }),
  progress,
};
await client.close();
console.log(JSON.stringify(seen));
