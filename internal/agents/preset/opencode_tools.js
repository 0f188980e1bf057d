// Two tools for opencode, by which its model asks a question or offers a plan.
//
// opencode has tools of its own for both, but does not pass their requests on over ACP. These run in opencode's
// process, so they write the ACP request to its standard output themselves, and read the reply from its standard input.
// opencode reads that reply too, and ignores it because it does not know the id.
//
// opencode names a tool after this file and its export. It skips an export that is not a tool.

import { setTimeout } from "node:timers/promises";

const enabled = (process.env.AGENTMESH_INTERACTIONS ?? "").split(",");
const feedbackMeta = "agentmesh/feedback";

/** Sends a request to the ACP client, and returns its result. It takes the request back if the tool call is aborted. */
function request(context, method, params) {
  const id = `agentmesh-${crypto.randomUUID()}`;
  const send = (message) => process.stdout.write(JSON.stringify({ jsonrpc: "2.0", ...message }) + "\n");
  return new Promise((resolve, reject) => {
    context.abort.throwIfAborted();
    const decoder = new TextDecoder();
    let unfinished = "";
    const stop = () => {
      process.stdin.off("data", read);
      context.abort.removeEventListener("abort", takeBack);
    };
    const takeBack = () => {
      stop();
      send({ method: "$/cancel_request", params: { requestId: id } });
      reject(context.abort.reason);
    };
    const read = (chunk) => {
      const lines = (unfinished + decoder.decode(chunk, { stream: true })).split("\n");
      unfinished = lines.pop();
      const line = lines.find((line) => line.includes(`"id":"${id}"`));
      if (line === undefined) return;
      stop();
      const reply = JSON.parse(line);
      if (reply.error) reject(new Error(reply.error.message));
      else resolve(reply.result);
    };
    process.stdin.on("data", read);
    context.abort.addEventListener("abort", takeBack);
    send({ id, method, params: { sessionId: context.sessionID, ...params } });
  });
}

/**
 * Holds back a tool's result after its request was cancelled. opencode takes a moment to act on the cancel of the turn
 * that comes with that, and would meanwhile send the result to its model. A user can also cancel just a question, hence the limit.
 */
const awaitAbort = (context) => setTimeout(2000, undefined, { signal: context.abort });

const isText = (value) => typeof value === "string" && value.trim() !== "";

/** Returns the form for some questions. A question with options also gets a field for an answer in the user's own words. */
function formOf(questions) {
  const properties = {};
  questions.forEach(({ question, options = [], multiple }, index) => {
    const name = `answer${index + 1}`;
    const title = questions.length > 1 ? question : "Answer";
    const choices = options.map(({ label, description }) => ({ const: label, title: label, description }));
    if (choices.length === 0) {
      properties[name] = { type: "string", title };
      return;
    }
    properties[name] = multiple ? { type: "array", title, items: { anyOf: choices } } : { type: "string", title, oneOf: choices };
    properties[`${name}_other`] = { type: "string", title: "Another answer, or a note" };
  });
  return { type: "object", properties };
}

export const question = enabled.includes("question") && {
  description:
    "Ask the user one or more questions, and wait for the answers. Use it when a decision is theirs, or when the task is unclear " +
    "and a wrong guess would waste work. Give options where you can; the user can always answer in their own words. " +
    "Never ask for a password or a key.",
  args: {
    questions: {
      type: "array",
      minItems: 1,
      items: {
        type: "object",
        properties: {
          question: { type: "string", description: "The whole question" },
          options: {
            type: "array",
            description: "The likely answers, with the one that you recommend first",
            items: { type: "object", properties: { label: { type: "string" }, description: { type: "string" } }, required: ["label"] },
          },
          multiple: { type: "boolean", description: "Whether the user may choose several options" },
        },
        required: ["question"],
      },
    },
  },
  async execute({ questions }, context) {
    // opencode does not check arguments against a plain JSON schema.
    const fits = (q) => isText(q?.question) && (q.options === undefined || q.options?.every?.((option) => isText(option?.label)));
    if (!Array.isArray(questions) || questions.length === 0 || !questions.every(fits)) {
      throw new Error("questions must be a list of {question, options?: [{label, description?}], multiple?}");
    }
    const { action, content } = await request(context, "elicitation/create", {
      mode: "form",
      toolCallId: context.callID,
      message: questions.length > 1 ? `The agent has ${questions.length} questions` : questions[0].question,
      requestedSchema: formOf(questions),
    });
    if (action === "cancel") await awaitAbort(context);
    if (action !== "accept") return "The user did not answer. Use your own judgement, and say what you have assumed.";
    const answers = questions.map(({ question }, index) => {
      const given = [content[`answer${index + 1}`], content[`answer${index + 1}_other`]].flat().filter(isText);
      return `${question}\nThe user's answer: ${given.join("; ") || "(none)"}`;
    });
    return answers.join("\n\n");
  },
};

export const plan = enabled.includes("plan") && {
  description:
    "Show the user a plan, and wait for their approval. Use it before you change anything if the user asks for a plan, " +
    "or if the work is large, risky or could be done in very different ways. Do not use it for small or clear tasks.",
  args: { plan: { type: "string", description: "The whole plan, in Markdown" } },
  async execute({ plan }, context) {
    if (!isText(plan)) throw new Error("plan must be the text of the plan");
    const { outcome, _meta } = await request(context, "session/request_permission", {
      toolCall: {
        toolCallId: context.callID, name: "agentmesh_plan", title: "Approve this plan?", kind: "switch_mode", rawInput: { plan },
      },
      options: [
        { optionId: "approve", name: "Approve", kind: "allow_once" },
        { optionId: "reject", name: "Reject", kind: "reject_once" },
      ],
      _meta: { [feedbackMeta]: true },
    });
    if (outcome.outcome === "cancelled") await awaitAbort(context);
    if (outcome.optionId === "approve") return "The user approved the plan. Carry it out now.";
    const feedback = _meta?.[feedbackMeta];
    if (feedback) return `The user did not approve the plan. Revise it, and offer it again. They ask for these changes:\n\n${feedback}`;
    return "The plan was not approved. Do not carry it out. Say so briefly, and end your turn.";
  },
};
