// A route on the real AI SDK, for `ai_sdk_route`: node ai_sdk_route.js. Prints its port.
// Its model calls the caller's first tool, and then answers with that tool's result.

import { createServer } from "node:http";
import { json } from "node:stream/consumers";

import * as ai from "ai";
import { MockLanguageModelV4 } from "ai/test";

const usage = { inputTokens: { total: 3 }, outputTokens: { total: 2 } };
const model = new MockLanguageModelV4({
  async doStream({ prompt, tools }) {
    const { role, content } = prompt.at(-1);
    const source = { type: "source", sourceType: "url", id: "1", url: "https://a.invalid/", title: "A" };
    const chunks = role === "tool"
      ? [
          { type: "text-start", id: "t" },
          { type: "text-delta", id: "t", delta: content[0].output.value },
          { type: "text-end", id: "t", citations: [{ source, citedText: "Quote" }] },
        ]
      : [{ type: "tool-call", toolCallId: "1", toolName: tools[0].name, input: '{"text": "Hi"}' }];
    const finishReason = { unified: role === "tool" ? "stop" : "tool-calls" };
    return { stream: ReadableStream.from([...chunks, { type: "finish", finishReason, usage }]) };
  },
});

const server = createServer(async (request, response) => {
  const body = await json(request);
  const tools = Object.fromEntries(
    Object.entries(body.tools).map(([name, { parameters }]) => [name, ai.tool({ inputSchema: ai.jsonSchema(parameters) })]),
  );
  const messages = await ai.convertToModelMessages(await ai.validateUIMessages({ messages: body.messages }));
  const { stream } = ai.streamText({ model, messages, tools });
  ai.pipeUIMessageStreamToResponse({ response, stream: ai.toUIMessageStream({ stream, sendSources: true }) });
});
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
