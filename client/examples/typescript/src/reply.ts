// Replies to requests with a greeting. Instances share them through a queue group.
import { status } from "@grpc/grpc-js";
import { call, run, subscribe, usage } from "./gateway.ts";
import { Message, PublishRequest } from "./gen/subgate/v1/pubsub.ts";

const subjects = process.argv.slice(2);
if (subjects.length !== 1) usage("reply SUBJECT");

function greet({ replyTo, data }: Message): Message {
  if (data.length === 0 || data.length > 100) {
    const error = { code: status.INVALID_ARGUMENT, message: "a name has 1 to 100 bytes" };
    return Message.create({ subject: replyTo, error });
  }
  return Message.create({ subject: replyTo, data: Buffer.from(`hello, ${data.toString()}`) });
}

await run((client) =>
  subscribe(client, { subjects, queueGroup: "greeters" }, async (messages) => {
    // Plain publishes arrive here too. Only requests have an expire time.
    const replies = messages.filter((message) => message.expireTime).map(greet);
    await call(client.publish.bind(client), PublishRequest.create({ messages: replies }));
  }),
);
