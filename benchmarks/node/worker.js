// The counterpart of `Timed` in tests/site/agents.py. Every setting of AIChatAgent is at its default.
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { AIChatAgent } from "@cloudflare/ai-chat";
import { routeAgentRequest } from "agents";
import { convertToModelMessages, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const inputSchema = z.object({ target: z.string() });
const tools = {
  deploy: tool({
    description: "Runs on the server once a person approves it",
    inputSchema,
    needsApproval: true,
    execute: async ({ target }) => ({ deployed: target }),
  }),
  locate: tool({ description: "Answered by the browser", inputSchema }),
};

export class Timed extends AIChatAgent {
  async onChatMessage(_onFinish, { abortSignal }) {
    const provider = createOpenAICompatible({ name: "mock", baseURL: this.env.LLM_BASE_URL });
    return streamText({
      model: provider("mock"),
      messages: await convertToModelMessages(this.messages),
      tools,
      stopWhen: stepCountIs(5),
      maxRetries: 0,
      abortSignal,
    }).toUIMessageStreamResponse();
  }

  async onRequest(request) {
    const { messages } = await request.json();
    await this.persistMessages([...this.messages, ...messages]);
    return Response.json({});
  }
}

export default {
  fetch: async (request, env) => (await routeAgentRequest(request, env)) ?? new Response("Not found", { status: 404 }),
};
